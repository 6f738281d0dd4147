// The first page: the usage of all accounts over time, the largest buyers, and open alerts.

import { createAccount } from "../account_actions.js";
import { get } from "../api.js";
import {
  accountLink,
  address,
  button,
  card,
  element,
  emptyState,
  figures,
  pageHeading,
  table,
} from "../elements.js";
import { formatCount, formatDate, startOfMonth } from "../format.js";
import { chartPeriod, totalUsed, usageCard } from "../usage_chart.js";
import { alertList, noOpenAlerts } from "./alerts.js";

/** Return the page of all usage, for the `range` in its address. */
export async function usagePage({ range }) {
  const period = chartPeriod(range);
  const [thisMonth, lastMonth] = [0, 1].map((months) => formatDate(startOfMonth(months)));
  const [{ days }, largest, alerts] = await Promise.all([
    get("usage/totals", { start: [period.start, lastMonth].sort()[0], end: period.end }),
    get("usage/top", { month: thisMonth.slice(0, 7), limit: 10 }),
    get("alerts", { open: true, limit: 3 }),
  ]);
  const hasAccounts = days.length > 0 || (await get("accounts", { limit: 1 })).total > 0;
  const since = (date) => days.filter((day) => day.date >= date);
  const usedIn = (date) => formatCount(totalUsed(days.filter((day) => day.date.startsWith(date))));
  const allAlerts = element(
    "a",
    { href: address("alerts") },
    `See all ${formatCount(alerts.total)}`,
  );
  const content = [
    pageHeading("Usage"),
    !hasAccounts && element("section.card", {}, noAccounts()),
    figures(
      ["Today", usedIn(period.end), "images, since midnight UTC"],
      ["This month", usedIn(thisMonth.slice(0, 7)), "images so far"],
      ["Last month", usedIn(lastMonth.slice(0, 7)), "images"],
      ["Open alerts", formatCount(alerts.total), "about possible theft"],
    ),
    usageCard(period, since(period.start), (range) => address("", { range })),
    element(
      "div.columns",
      {},
      card("Largest buyers this month", null, largestBuyers(largest.accounts)),
      card(
        "Open alerts",
        alerts.total > alerts.alerts.length && allAlerts,
        alerts.total ? alertList(alerts.alerts) : noOpenAlerts(),
      ),
    ),
  ];
  return { title: "Usage", content };
}

/** Return what a ledger without accounts shows. */
export function noAccounts() {
  const create = button("Create the first account", createAccount, { kind: "primary" });
  const advice = "Create one, or check that the console was started on the service's ledger.";
  return emptyState("This ledger has no accounts yet", advice, create);
}

function largestBuyers(accounts) {
  if (!accounts.length)
    return emptyState("Nothing bought yet", "The month starts at midnight UTC.");
  const columns = [
    { title: "Account", cell: (account) => accountLink(account.name) },
    { title: "Images", isNumber: true, cell: (account) => formatCount(account.used) },
  ];
  return table(columns, accounts, { stacked: false });
}
