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
    const advice = "Each change made here, through the API or with `keys` is listed with its author.";
    return emptyState("No changes recorded", advice);
  }
  const columns = [
    { title: "When", cell: (change) => element("time", {}, formatTime(change.time)) },
    { title: "Who", cell: (change) => nameText(change.actor) },
    namesAccounts && { title: "Account", cell: ({ account }) => (account ? accountLink(account) : "") },
    { title: "What", cell: describeChange },
  ];
  return changes.length > 0 && table(columns.filter(Boolean), changes);
}

function describeChange({ action, details }) {
  const describe = ([field, value]) =>
    `${SETTING_LABELS[field] ?? formatIdentifier(field)}: ${formatSetting(field, value)}`;
  const shown = Object.entries(details).filter(([field]) => field !== "alert"); // Omit its id.
  const values = element("p.quiet", {}, shown.map(describe).join(" · "));
  return element("div", {}, formatIdentifier(action), values);
}
