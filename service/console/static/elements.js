// The elements that the pages are built from. A string always becomes text, and never markup.

import { queryText } from "./api.js";
import { formatCount } from "./format.js";

/**
 * Return a new element. `selector` is a tag with any classes, such as "p.quiet".
 *
 * An attribute named `onEVENT` is a listener. One that is false, null or undefined is left out,
 * and so is such a child.
 */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const created = document.createElement(tag);
  created.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) created.addEventListener(name.slice(2), value);
    else if (isPresent(value)) created.setAttribute(name, value === true ? "" : value);
  }
  created.append(...children.flat(Infinity).filter(isPresent));
  return created;
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

/** Return the address of a page of the console. */
export function address(page, query) {
  return `#/${page}${queryText(query)}`;
}

/** Return a name as an element, so that right-to-left text does not reorder its neighbours. */
export function nameText(name) {
  return element("bdi", {}, name);
}

/** Return a link to an account's page. */
export function accountLink(name) {
  return element("a", { href: address("account", { name }) }, nameText(name));
}

/** Return a button. `kind` is "primary", "danger" or "plain". Its `id` keeps focus on a redraw. */
export function button(label, onclick, { kind = "plain", id } = {}) {
  return element(`button.${kind}`, { type: "button", id, onclick }, label);
}

/** Return a short coloured label. `tone` is "good", "bad", "warning" or "neutral". */
export function badge(text, tone) {
  return element(`span.badge.${tone}`, {}, text);
}

/** Return a page's heading, with any buttons beside it. */
export function pageHeading(title, ...actions) {
  const heading = element("h1", { tabindex: -1 }, title);
  return element("div.heading", {}, heading, element("div.actions", {}, actions));
}

/** Return a section with a heading, and any controls beside that. */
export function card(title, controls, ...content) {
  const heading = element("div.heading", {}, element("h2", {}, title), controls);
  return element("section.card", { "aria-label": title }, heading, content);
}

/** Return a row of figures, each given as [label, value, note]. */
export function figures(...rows) {
  const figure = ([label, value, note]) =>
    element(
      "div.card",
      {},
      element("dt", {}, label),
      element("dd", {}, value),
      element("dd.quiet", {}, note),
    );
  return element("dl.figures", {}, rows.map(figure));
}

/** Return what stands in place of a list that is empty: a title, advice, and any next step. */
export function emptyState(title, advice, action) {
  const lines = [element("p.title", {}, title), element("p.quiet", {}, advice)];
  return element("div.empty", {}, lines, action);
}

/**
 * Return a table. Each column has a `title`, a function `cell` of a row, and perhaps `isNumber`.
 *
 * On a narrow screen, a `stacked` table shows each row as a block of labelled values.
 */
export function table(columns, rows, { stacked = true } = {}) {
  const alignment = (column) => (column.isNumber ? ".number" : "");
  const header = (column) => element(`th${alignment(column)}`, { scope: "col" }, column.title);
  const cell = (column, row) =>
    element(`td${alignment(column)}`, { "data-label": column.title }, column.cell(row));
  const line = (row) =>
    element(
      "tr",
      {},
      columns.map((column) => cell(column, row)),
    );
  return element(
    stacked ? "table.stacked" : "table",
    {},
    element("thead", {}, element("tr", {}, columns.map(header))),
    element("tbody", {}, rows.map(line)),
  );
}

/** Return links that choose among `options`, an object of labels by value. */
export function choiceLinks(label, options, chosen, addressOf) {
  const link = ([value, text]) => {
    const attributes = { href: addressOf(value), "aria-current": value === chosen && "true" };
    return element("a", { id: `${label}-${value}`, ...attributes }, text);
  };
  const links = Object.entries(options).map(link);
  return element("div.choices", { role: "group", "aria-label": label }, links);
}

export const PAGE_SIZE = 25;

/** Return the API's `offset` and `limit` for the `page` in an address, which counts from 1. */
export function pageQuery(page) {
  const number = /^[1-9]\d{0,6}$/.test(page) ? Number(page) : 1;
  return { offset: (number - 1) * PAGE_SIZE, limit: PAGE_SIZE };
}

/** Return the position in a long list, and links to its other pages. `addressOf` takes a number. */
export function pager({ offset, total }, addressOf) {
  const [page, last] = [offset / PAGE_SIZE + 1, Math.ceil(total / PAGE_SIZE)];
  if (page === 1 && last <= 1) return null;
  const link = (label, target) =>
    target < 1 || target > last || target === page
      ? element("span.button", { "aria-disabled": "true" }, label)
      : element("a.button", { id: `page-${label}`, href: addressOf(target) }, label);
  const shown = [offset + 1, Math.min(offset + PAGE_SIZE, total)].map(formatCount).join("–");
  const position = page > last ? "This page is past the end." : `${shown} of ${formatCount(total)}`;
  const targets = { First: 1, Previous: Math.min(page - 1, last), Next: page + 1, Last: last };
  const links = Object.entries(targets).map(([label, target]) => link(label, target));
  return element(
    "nav.pager",
    { "aria-label": "Pages" },
    element("span.quiet", {}, position),
    element("div.actions", {}, links),
  );
}

const NOTICE_MILLISECONDS = 6000;
let noticeTimer;

/** Show a short message at the foot of the window, which a screen reader also speaks. */
export function announce(message) {
  const notice = document.getElementById("notice");
  notice.replaceChildren(element("p", {}, message));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MILLISECONDS);
}

/** Ask for the current page to be read and drawn again. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}
