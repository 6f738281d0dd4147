// The list of accounts, with search and paging.

import { createAccount } from "../account_actions.js";
import { get } from "../api.js";
import {
  accountLink,
  address,
  badge,
  button,
  element,
  emptyState,
  nameText,
  pageHeading,
  pageQuery,
  pager,
  table,
} from "../elements.js";
import { formatCount, formatSetting } from "../format.js";
import { noAccounts } from "./usage.js";

const COLUMNS = [
  { title: "Account", cell: (account) => accountLink(account.name) },
  { title: "Status", cell: statusBadge },
  {
    title: "This month",
    isNumber: true,
    cell: (each) => usedOf(each.used_this_month, each.monthly),
  },
  { title: "All time", isNumber: true, cell: (each) => usedOf(each.used, each.budget) },
  {
    title: "Images a minute",
    isNumber: true,
    cell: (account) => formatSetting("rate_limit", account.rate_limit),
  },
];

/** Return the page of the accounts whose names contain the `search` in its address. */
export async function accountsPage({ search = "", page }) {
  const found = await get("accounts", { search, ...pageQuery(page) });
  const content = [
    pageHeading(
      "Accounts",
      button("New account", createAccount, { kind: "primary", id: "create" }),
    ),
    element(
      "section.card",
      {},
      searchForm(search),
      found.accounts.length > 0 && table(COLUMNS, found.accounts),
      found.total === 0 && (search ? noMatch(search) : noAccounts()),
      pager(found, (page) => address("accounts", { search, page })),
    ),
  ];
  return { title: "Accounts", content };
}

/** Return a badge that says whether an account can buy, and if not, why. */
export function statusBadge({ revoked, budget, used, monthly, used_this_month }) {
  if (revoked) return badge("Revoked", "bad");
  if (budget !== null && used >= budget) return badge("Budget spent", "warning");
  if (monthly !== null && used_this_month >= monthly) return badge("Quota spent", "warning");
  return badge("Active", "good");
}

function usedOf(used, limit) {
  const ofLimit = limit !== null && element("span.quiet", {}, ` of ${formatCount(limit)}`);
  return element("span", {}, formatCount(used), ofLimit);
}

function searchForm(search) {
  const label = "Search by name";
  const input = element("input", {
    id: "search",
    type: "search",
    value: search,
    maxlength: 100,
    placeholder: label,
    "aria-label": label,
  });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = address("accounts", { search: input.value.trim() });
  }
  const submit = element("button", { id: "search-button" }, "Search");
  return element("form.search", { role: "search", onsubmit }, input, submit);
}

function noMatch(search) {
  const showAll = element("a.button", { href: address("accounts") }, "Show all accounts");
  const title = ["No account matches “", nameText(search), "”"];
  return emptyState(title, "The search finds any part of a name, in either case.", showAll);
}
