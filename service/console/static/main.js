// The console's entry point: it draws the page that the address names, or the login or an error.

import { get, logOut, storedSession } from "./api.js";
import { address, button, element, redraw } from "./elements.js";
import { formatCount } from "./format.js";
import { accountPage } from "./pages/account.js";
import { accountsPage } from "./pages/accounts.js";
import { alertsPage } from "./pages/alerts.js";
import { changesPage } from "./pages/changes.js";
import { loginPage } from "./pages/login.js";
import { usagePage } from "./pages/usage.js";

// A page takes the fields of its address, and resolves to its `title` and its `content`.
const PAGES = new Map([
  ["", usagePage],
  ["accounts", accountsPage],
  ["account", accountPage],
  ["alerts", alertsPage],
  ["changes", changesPage],
]);
const ERROR_TITLES = {
  ledger_unavailable: "The accounts cannot be read",
  unreachable: "The console cannot be reached",
  account_not_found: "There is no such account",
};
const LEDGER_ADVICE =
  "If this lasts, check Redis or the state folder. The console's log says more.";
const ALERT_POLL_MILLISECONDS = 15_000;

const main = document.querySelector("main");
const navigation = document.querySelector("header nav");
const alertCount = document.getElementById("open-alerts");
let latestDraw = 0; // The number of the newest call of `draw`. An older call's page is dropped.

function currentAddress() {
  const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { name, fields: Object.fromEntries(new URLSearchParams(query)) };
}

async function draw(loginReason) {
  const number = ++latestDraw;
  const { name, fields } = currentAddress();
  const session = storedSession();
  drawHeader(session, name);
  if (!session) {
    document.querySelector("dialog")?.close();
    show(loginPage(loginReason));
    return;
  }
  main.setAttribute("aria-busy", "true");
  countOpenAlerts();
  const page = await (PAGES.get(name) ?? missingPage)(fields).catch(errorPage);
  if (number === latestDraw) show(page);
}

function drawHeader(session, pageName) {
  navigation.hidden = document.getElementById("session").hidden = !session;
  document.getElementById("admin").textContent = session?.admin ?? "";
  const section = address(pageName === "account" ? "accounts" : pageName);
  for (const link of navigation.children) {
    link.setAttribute("aria-current", link.hash === section ? "page" : "false");
  }
}

/** Put a page in the window. The focus stays on the same control, or else goes to the heading. */
function show({ title, content }) {
  const focusedId = main.contains(document.activeElement) && document.activeElement.id;
  document.title = `${title} · EncoderGuard`;
  main.replaceChildren(element("div.page", {}, content));
  main.removeAttribute("aria-busy");
  const same = focusedId && document.getElementById(focusedId);
  if (!same) scrollTo(0, 0);
  const target = same || main.querySelector(".login input") || main.querySelector("h1");
  target.focus({ preventScroll: !same });
  if (target.type === "search") target.setSelectionRange(target.value.length, target.value.length);
}

function messagePage(title, message, action) {
  const lines = [element("h1", { tabindex: -1 }, title), element("p.quiet", {}, message)];
  return { title, content: element("section.card.empty", { role: "alert" }, lines, action) };
}

async function missingPage() {
  const home = element("a.button", { href: address("") }, "Go to the first page");
  return messagePage("There is no such page", "Check the address.", home);
}

function errorPage(error) {
  const action =
    error.code === "account_not_found"
      ? element("a.button", { href: address("accounts") }, "Show all accounts")
      : button("Try again", redraw, { kind: "primary" });
  const title = ERROR_TITLES[error.code] ?? "This page cannot be shown";
  const advice = error.code === "ledger_unavailable" ? ` ${LEDGER_ADVICE}` : "";
  return messagePage(title, error.message + advice, action);
}

/** Update the number of open alerts in the header. It is hidden while it cannot be read. */
async function countOpenAlerts() {
  const { total } = await get("alerts", { open: true, limit: 1 }).catch(() => ({ total: 0 }));
  alertCount.textContent = formatCount(total);
  alertCount.hidden = total === 0;
}

addEventListener("hashchange", () => draw());
addEventListener("redraw", () => draw());
addEventListener("storage", () => draw()); // Another tab has logged in or out.
addEventListener("session-ended", () => draw("Your session has ended. Log in again to go on."));
navigation.addEventListener("click", ({ target }) => {
  if (target.closest("a")?.hash === location.hash) draw();
});
document.getElementById("skip").addEventListener("click", () => main.focus());
document.getElementById("log-out").addEventListener("click", () => logOut().then(redraw));
setInterval(() => storedSession() && countOpenAlerts(), ALERT_POLL_MILLISECONDS);
draw();
