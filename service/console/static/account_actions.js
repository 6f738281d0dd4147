// The dialogs that create an account, and that change its limits or its key.

import { accountRequest, request } from "./api.js";
import { ask, field, showKey } from "./dialogs.js";
import { address, announce, element, nameText, redraw } from "./elements.js";
import { SETTING_LABELS } from "./format.js";

const MAX_IMAGES = 1e15;
const LIMITS = {
  budget: { min: 0, hint: "Images over the account's whole life." },
  monthly: { min: 0, hint: "Images in a calendar month, in UTC." },
  rate_limit: { min: 1, hint: "Images a minute." },
};
const ROUTES = { "": "Any", embeddings: "Embeddings only", classify: "Classify only" };

/** Ask for a new account's name and limits, show its key, and go to its page. */
export async function createAccount() {
  const name = element("input", { name: "account", required: true, autocomplete: "off" });
  const created = await ask({
    title: "New account",
    content: [
      field("Name", name, "Up to 100 characters. It cannot be changed."),
      settingFields({}),
    ],
    submitLabel: "Create account",
    async submit(controls) {
      const body = { name: name.value.trim(), ...readSettings(controls) };
      return (await request("POST", "accounts", { body })).json();
    },
  });
  if (!created) return;
  await showKey(["The key of ", nameText(created.name)], created.key);
  location.hash = address("account", { name: created.name });
}

/** Ask for an account's limits. Only those that were edited are sent, so others' edits stay. */
export async function changeLimits(account) {
  const changed = await ask({
    title: ["Limits of ", nameText(account.name)],
    content: settingFields(account),
    submitLabel: "Save limits",
    submit(controls) {
      const settings = Object.entries(readSettings(controls));
      const edited = settings.filter(([name, value]) => value !== account[name]);
      return accountRequest("PATCH", account.name, "", Object.fromEntries(edited));
    },
  });
  if (changed) finish("The limits are saved.");
}

/** Ask how many images to add to an account's budget. */
export async function topUp({ name }) {
  const range = { type: "number", min: 1, max: MAX_IMAGES };
  const images = element("input", { name: "images", required: true, ...range });
  const changed = await ask({
    title: ["Top up ", nameText(name)],
    content: field("Images to add", images, "They are added to the total budget."),
    submitLabel: "Add images",
    submit: () => accountRequest("POST", name, "top-up", { images: images.valueAsNumber }),
  });
  if (changed) finish("The budget is topped up.");
}

/** Confirm, give an account a new key, and show the key. */
export async function rotateKey({ name, revoked }) {
  const effect = revoked
    ? "The account can buy again, with a new key."
    : "The present key stops working at once. The account's limits and usage stay.";
  const rotated = await confirmAction(name, "rotate", "Rotate the key of ", effect, "Rotate key");
  if (!rotated) return;
  await showKey(["The new key of ", nameText(name)], rotated.key);
  finish("The key is rotated.");
}

/** Confirm, and stop an account's key from working. */
export async function revokeKey({ name }) {
  const effect = "Its requests are refused at once. The account stays, and Rotate key reopens it.";
  if (await confirmAction(name, "revoke", "Revoke the key of ", effect, "Revoke key")) {
    finish("The key is revoked.");
  }
}

/** Confirm, and forget how much of the embedding space an account's queries have covered. */
export async function resetCoverage({ name }) {
  const effect = "The count starts again from zero, which ends any noise that coverage has added.";
  const question = "Reset the coverage of ";
  if (await confirmAction(name, "reset-coverage", question, effect, "Reset coverage")) {
    finish("The coverage is reset.");
  }
}

function confirmAction(name, action, question, effect, submitLabel) {
  return ask({
    title: [question, nameText(name), "?"],
    content: element("p", {}, effect),
    submitLabel,
    isDangerous: true,
    submit: () => accountRequest("POST", name, action),
  });
}

function finish(message) {
  announce(message);
  redraw();
}

function settingFields(account) {
  const limit = ([name, { min, hint }]) => {
    const range = { type: "number", min, max: MAX_IMAGES, placeholder: "No limit" };
    const input = element("input", { name, value: account[name], ...range });
    return field(SETTING_LABELS[name], input, hint);
  };
  const option = ([value, label]) =>
    element("option", { value, selected: value === account.route }, label);
  const route = element("select", { name: "route" }, Object.entries(ROUTES).map(option));
  const exempt = element("input", { name: "exempt", type: "checkbox", checked: account.exempt });
  const limits = Object.entries(LIMITS).map(limit);
  return [
    element("div.field-grid", {}, limits, field(SETTING_LABELS.route, route)),
    field(SETTING_LABELS.exempt, exempt, "No adapter and no defence. Answers are still marked."),
  ];
}

function readSettings(controls) {
  const limit = (name) => [name, controls[name].value === "" ? null : controls[name].valueAsNumber];
  const limits = Object.fromEntries(Object.keys(LIMITS).map(limit));
  return { ...limits, route: controls.route.value || null, exempt: controls.exempt.checked };
}
