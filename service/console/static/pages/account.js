// One account: its limits, what can be done to it, and its usage, alerts and changes.

import { changeLimits, resetCoverage, revokeKey, rotateKey, topUp } from "../account_actions.js";
import { accountRequest, get } from "../api.js";
import {
  address,
  button,
  card,
  element,
  emptyState,
  figures,
  nameText,
  pageHeading,
} from "../elements.js";
import { formatCount, formatSetting, formatTime, SETTING_LABELS } from "../format.js";
import { chartPeriod, usageCard } from "../usage_chart.js";
import { statusBadge } from "./accounts.js";
import { alertList } from "./alerts.js";
import { changeTable } from "./changes.js";

const NEWEST_SHOWN = 10;

/** Return the page of the account whose `name` is in its address. */
export async function accountPage({ name = "", range }) {
  const period = chartPeriod(range);
  const account = await accountRequest("GET", name);
  const [{ days }, alerts, changes] = await Promise.all([
    get("usage/totals", { account: name, start: period.start, end: period.end }),
    get("alerts", { account: name, limit: NEWEST_SHOWN }),
    get("changes", { account: name, limit: NEWEST_SHOWN }),
  ]);
  const seeAll = (total, page, query) =>
    total > NEWEST_SHOWN &&
    element(
      "a",
      { href: address(page, { account: name, ...query }) },
      `See all ${formatCount(total)}`,
    );
  const content = [
    pageHeading([nameText(name), " ", statusBadge(account)], actionButtons(account)),
    figures(
      [
        "This month",
        formatCount(account.used_this_month),
        share(account.used_this_month, account.monthly, "monthly quota"),
      ],
      ["All time", formatCount(account.used), share(account.used, account.budget, "total budget")],
    ),
    usageCard(period, days, (range) => address("account", { name, range }), name),
    element(
      "div.columns",
      {},
      card("Details", null, details(account)),
      card(
        "Alerts",
        seeAll(alerts.total, "alerts", { show: "all" }),
        alerts.total
          ? alertList(alerts.alerts, { namesAccounts: false })
          : emptyState("No alerts", "None has been raised about this account's queries."),
      ),
    ),
    card(
      "Changes",
      seeAll(changes.total, "changes"),
      changeTable(changes, { namesAccounts: false }),
    ),
  ];
  return { title: name, content };
}

function actionButtons(account) {
  const action = (label, run, kind) => button(label, () => run(account), { kind, id: run.name });
  return [
    action("Change limits", changeLimits, "primary"),
    account.budget !== null && action("Top up", topUp),
    account.coverage !== null && action("Reset coverage", resetCoverage),
    action("Rotate key", rotateKey),
    !account.revoked && action("Revoke key", revokeKey, "danger"),
  ];
}

function share(used, limit, limitName) {
  if (limit === null) return `images, with no ${limitName}`;
  const text = `images, of a ${limitName} of ${formatCount(limit)}`;
  const value = limit ? used / limit : 1;
  return [text, element("progress", { value, "aria-label": `Share of the ${limitName} used` })];
}

function details(account) {
  const { rate_limit, coverage, opened_at } = account;
  const rows = [
    ["Opened", opened_at === null ? "not recorded" : formatTime(opened_at)],
    [
      SETTING_LABELS.rate_limit,
      rate_limit ? `${formatCount(rate_limit)} images a minute` : "no limit",
    ],
    [SETTING_LABELS.route, formatSetting("route", account.route)],
    [SETTING_LABELS.exempt, formatSetting("exempt", account.exempt)],
    [
      "Embedding space covered",
      coverage === null ? "not counted" : `${Math.round(100 * coverage)}%`,
    ],
    ["Slot (its number in the mark)", [account.slot, ...account.other_slots].join(", ")],
  ];
  const row = ([label, value]) =>
    element("div", {}, element("dt", {}, label), element("dd", {}, value));
  return element("dl.details", {}, rows.map(row));
}
