// The card that shows usage over time: stacked bars by model, the same as a table, and a CSV.

import { request } from "./api.js";
import { ask, field } from "./dialogs.js";
import { button, card, choiceLinks, element, emptyState, nameText, table } from "./elements.js";
import { formatCount, formatDate, formatShortCount, startOfMonth } from "./format.js";

const RANGES = { "30d": "30 days", "90d": "90 days", "12m": "12 months" };
const COLOURS = 6; // The style sheet has this many classes `series-N`.
const DAY_MILLISECONDS = 24 * 3600 * 1000;

/**
 * Return the period that a `range` in an address stands for.
 *
 * `bars` has the date of each bar, as YYYY-MM-DD or YYYY-MM. `start` and `end` are for the API.
 */
export function chartPeriod(range) {
  if (!Object.hasOwn(RANGES, range)) range = "30d";
  const length = parseInt(range);
  const isMonthly = range.endsWith("m");
  const before = (steps) =>
    formatDate(isMonthly ? startOfMonth(steps) : new Date(Date.now() - steps * DAY_MILLISECONDS));
  const dates = Array.from({ length }, (_, index) => before(length - 1 - index));
  const bars = isMonthly ? dates.map((date) => date.slice(0, 7)) : dates;
  return { range, bars, isMonthly, start: dates[0], end: formatDate(new Date()) };
}

/** Return the total of the `used` of some of the API's `days`. */
export function totalUsed(days) {
  return days.reduce((sum, day) => sum + day.used, 0);
}

/** Return the card for the API's `days` in a period, of one `account` or else of all. */
export function usageCard(period, days, addressOf, account) {
  const controls = element(
    "div.actions",
    {},
    choiceLinks("Period", RANGES, period.range, addressOf),
    button("Export CSV", () => exportCsv(account), { id: "export" }),
  );
  const title = `Images by ${period.isMonthly ? "month" : "day"}`;
  if (!totalUsed(days)) {
    const advice = "Usage appears here as soon as a request is charged.";
    return card(title, controls, emptyState(`No usage in ${RANGES[period.range]}`, advice));
  }
  const models = [...new Set(days.map((day) => day.model))].sort();
  const bars = period.bars.map((date) => {
    const within = days.filter((day) => day.date.startsWith(date));
    const used = models.map((model) => totalUsed(within.filter((day) => day.model === model)));
    return { date, used, total: totalUsed(within) };
  });
  const summary = `${formatCount(totalUsed(days))} images in ${RANGES[period.range]}`;
  return card(
    title,
    controls,
    legend(summary, models),
    chart(summary, bars),
    barTable(models, bars),
  );
}

function modelName(model) {
  return model || "Model not recorded";
}

function legend(summary, models) {
  const entry = (model, index) =>
    element("li", {}, element(`span.swatch.series-${index % COLOURS}`), nameText(modelName(model)));
  return element("ul.legend", {}, element("li.summary", {}, summary), models.map(entry));
}

/** Return the least round number that is at least `most`, and whose half is a whole number. */
function axisTop(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  const candidates = [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((factor) => Math.round(factor * power));
  return candidates.find((top) => top >= most && top % 2 === 0);
}

function chart(summary, bars) {
  const top = axisTop(Math.max(...bars.map((bar) => bar.total)));
  const segment = (used, index) => {
    const created = element(`div.series-${index % COLOURS}`);
    created.style.height = `${(100 * used) / top}%`;
    return created;
  };
  const column = ({ date, used, total }) =>
    element("div.bar", { title: `${date}: ${formatCount(total)} images` }, used.map(segment));
  const labels = (texts) => texts.map((text) => element("span", {}, text));
  const dates = [bars[0], bars[bars.length >> 1], bars.at(-1)].map((bar) => bar.date);
  return element(
    "div.chart",
    { role: "img", "aria-label": `A bar chart of ${summary}. The table below has its figures.` },
    element("div.y-axis", {}, labels([top, top / 2, 0].map(formatShortCount))),
    element("div.bars", {}, bars.map(column)),
    element("div.x-axis", {}, labels(dates)),
  );
}

function barTable(models, bars) {
  const ofModel = (model, index) => ({
    title: modelName(model),
    isNumber: true,
    cell: (bar) => formatCount(bar.used[index]),
  });
  const columns = [
    { title: "Date", cell: (bar) => bar.date },
    ...(models.length > 1 ? models.map(ofModel) : []),
    { title: "Total", isNumber: true, cell: (bar) => formatCount(bar.total) },
  ];
  const rows = bars.filter((bar) => bar.total).reverse();
  return element("details", {}, element("summary", {}, "Show as a table"), table(columns, rows));
}

function exportCsv(account) {
  const dateInput = (name, date) =>
    element("input", { name, type: "date", value: formatDate(date) });
  const [start, end] = [dateInput("start", startOfMonth()), dateInput("end", new Date())];
  return ask({
    title: account ? ["Export the usage of ", nameText(account)] : "Export all usage",
    content: [
      element("p", {}, "A line for each day, account and model. Both dates are included, in UTC."),
      element("div.field-grid", {}, field("From", start), field("To", end)),
    ],
    submitLabel: "Download",
    async submit() {
      const query = { start: start.value, end: end.value, account, format: "csv" };
      const response = await request("GET", "usage", { query });
      const csv = await response.blob();
      // Without a byte order mark, Excel does not read a CSV as UTF-8.
      const href = URL.createObjectURL(new Blob(["\uFEFF", csv], { type: csv.type }));
      const download = `${["usage", start.value, end.value].filter(Boolean).join("_")}.csv`;
      element("a", { href, download }).click();
      URL.revokeObjectURL(href);
      const warning = response.headers.get("X-Usage-Warning");
      if (warning) throw new Error(`The file was saved, but may be incomplete. ${warning}`);
    },
  });
}
