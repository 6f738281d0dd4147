// The page that asks for an admin key.

import { logIn } from "../api.js";
import { field, form } from "../dialogs.js";
import { element, redraw } from "../elements.js";

/** Return the login page. `reason` says why the last session ended, if it did by itself. */
export function loginPage(reason) {
  const attributes = { name: "key", type: "password", autocomplete: "current-password" };
  const key = element("input", { required: true, ...attributes });
  const hint = "The key that the console was started with. A customer's key does not work here.";
  async function submit() {
    key.select();
    // No admin key has other characters, and a browser refuses to send most of them in a header.
    if (!/^[ -~]+$/.test(key.value.trim())) throw new Error("That is not an admin key.");
    await logIn(key.value.trim());
    redraw();
  }
  const content = element(
    "section.card.login",
    {},
    element("h1", {}, "Log in to the console"),
    reason && element("p.note", { role: "alert" }, reason),
    form(field("Admin key", key, hint), element("button.primary", {}, "Log in"), submit),
  );
  return { title: "Log in", content };
}
