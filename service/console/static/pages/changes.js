// The log of who changed what.

import { get } from "../api.js";
import {
  accountLink,
  address,
  element,
  emptyState,
  nameText,
  pageHeading,
  pageQuery,
  pager,
  table,
} from "../elements.js";
import { formatIdentifier, formatSetting, formatTime, SETTING_LABELS } from "../format.js";

/** Return the page of all changes, or of those to the `account` in its address. */
export async function changesPage({ account, page }) {
  const found = await get("changes", { account, ...pageQuery(page) });
  const pages = pager(found, (page) => address("changes", { account, page }));
  const content = [
    pageHeading(account ? ["Changes to ", accountLink(account)] : "Changes"),
    element("section.card", {}, changeTable(found), pages),
  ];
  return { title: "Changes", content };
}

/** Return one page of the API's changes as a table. */
export function changeTable({ changes, total }, { namesAccounts = true } = {}) {
  if (total === 0) {
    const advice =
      "Each change made here, through the API or with the keys command is listed with its author.";
    return emptyState("No changes recorded", advice);
  }
  const columns = [
    { title: "When", cell: (change) => element("time", {}, formatTime(change.time)) },
    { title: "Who", cell: (change) => nameText(change.actor) },
    namesAccounts && {
      title: "Account",
      cell: ({ account }) => (account ? accountLink(account) : ""),
    },
    { title: "What", cell: describeChange },
  ];
  return changes.length > 0 && table(columns.filter(Boolean), changes);
}

function describeChange({ action, details }) {
  if (action === "close_alert") return describedAs(action, formatIdentifier(details.kind));
  const describe = ([field, value]) =>
    `${SETTING_LABELS[field] ?? formatIdentifier(field)}: ${formatSetting(field, value)}`;
  const isDefault = ([, value]) => action === "create" && (value === null || value === false);
  const given = Object.entries(details).filter((entry) => !isDefault(entry));
  return describedAs(action, given.map(describe).join(" · "));
}

function describedAs(action, note) {
  return element("div", {}, formatIdentifier(action), element("p.quiet", {}, note));
}
