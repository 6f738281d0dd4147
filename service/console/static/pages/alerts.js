// The list of alerts, each with its evidence and a button that closes it.

import { get, request } from "../api.js";
import {
  accountLink,
  address,
  announce,
  badge,
  button,
  choiceLinks,
  element,
  emptyState,
  nameText,
  pageHeading,
  pageQuery,
  pager,
  redraw,
} from "../elements.js";
import { formatIdentifier, formatTime } from "../format.js";

const FILTERS = { open: "Open", all: "All" };

/** Return the page of open alerts, or with `show=all` of every alert, perhaps of one `account`. */
export async function alertsPage({ show, account, page }) {
  if (show !== "all") show = "open";
  const found = await get("alerts", { open: show === "open", account, ...pageQuery(page) });
  const filters = choiceLinks("Show", FILTERS, show, (show) =>
    address("alerts", { show, account }),
  );
  const content = [
    pageHeading(account ? ["Alerts about ", accountLink(account)] : "Alerts", filters),
    element(
      "section.card",
      {},
      found.total
        ? alertList(found.alerts)
        : noOpenAlerts(show === "all" ? "No alerts" : undefined),
      pager(found, (page) => address("alerts", { show, account, page })),
    ),
  ];
  return { title: "Alerts", content };
}

/** Return what stands in place of an empty list of alerts. */
export function noOpenAlerts(title = "No open alerts") {
  const advice =
    "The service raises one when an account's queries look like an attempt to copy the model.";
  return emptyState(title, advice);
}

/** Return a list of the API's alerts. */
export function alertList(alerts, { namesAccounts = true } = {}) {
  return element(
    "ul.alerts",
    {},
    alerts.map((alert) => alertItem(alert, namesAccounts)),
  );
}

function alertItem(alert, namesAccount) {
  const isOpen = alert.closed_at === null;
  const kind = badge(formatIdentifier(alert.kind), isOpen ? "bad" : "neutral");
  const facts = [
    formatTime(alert.time),
    alert.model && [" · model ", nameText(alert.model)],
    !isOpen && [" · closed by ", nameText(alert.closed_by), `, ${formatTime(alert.closed_at)}`],
  ];
  const evidence = element("p", { id: `evidence-${alert.id}` }, alert.evidence);
  const close =
    isOpen && button("Close alert", () => closeAlert(alert), { id: `close-${alert.id}` });
  if (close) close.setAttribute("aria-describedby", evidence.id);
  const title = element("p.title", {}, namesAccount && [accountLink(alert.account), " "], kind);
  return element(
    "li",
    {},
    element("div", {}, title, evidence, element("p.quiet", {}, facts)),
    close,
  );
}

async function closeAlert({ id }) {
  try {
    await request("POST", `alerts/${encodeURIComponent(id)}/close`);
    announce("The alert is closed.");
    redraw();
  } catch (error) {
    announce(`The alert is still open. ${error.message}`);
  }
}
