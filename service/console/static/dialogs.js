// Modal dialogs and their fields. The browser keeps the focus inside one, and Escape closes it.

import { button, element } from "./elements.js";

/** Return a labelled input or select, with a hint that a screen reader reads after the label. */
export function field(label, control, hint) {
  control.id = `field-${control.name}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return element(
    control.type === "checkbox" ? "div.field.checkbox" : "div.field",
    {},
    element("label", { for: control.id }, label),
    control,
    hint && element("p.quiet", { id: `${control.id}-hint` }, hint),
  );
}

/**
 * Return a form that calls `submit` with its controls, and shows any error that this throws.
 *
 * While `submit` runs, the form is `aria-busy`, and cannot be sent a second time.
 */
export function form(content, buttons, submit) {
  const problem = element("p.problem", { role: "alert" });
  const created = element(
    "form",
    { onsubmit },
    content,
    problem,
    element("div.actions", {}, buttons),
  );
  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy(created)) return;
    created.setAttribute("aria-busy", "true");
    problem.textContent = "";
    try {
      await submit(created.elements);
    } catch (error) {
      problem.textContent = error.message;
    } finally {
      created.removeAttribute("aria-busy");
    }
  }
  return created;
}

function isBusy(form) {
  return form.hasAttribute("aria-busy");
}

/**
 * Show a form in a dialog, until it is cancelled or `submit` succeeds.
 *
 * Resolves to what `submit` returned, or to undefined if the dialog was cancelled. In a dialog that
 * `isDangerous`, the focus starts on Cancel.
 */
export function ask({ title, content, submitLabel, submit, isDangerous = false }) {
  return new Promise((resolve) => {
    const cancel = button("Cancel", () => isBusy(body) || dialog.close());
    cancel.autofocus = isDangerous;
    const confirm = element(`button.${isDangerous ? "danger" : "primary"}`, {}, submitLabel);
    let result;
    const body = form(content, [cancel, confirm], async (controls) => {
      result = await submit(controls);
      dialog.close();
    });
    const dialog = showDialog(title, body, () => resolve(result));
    // A request that is under way cannot be taken back, and its answer may hold a key.
    dialog.addEventListener("cancel", (event) => isBusy(body) && event.preventDefault());
  });
}

/** Show a new API key. Resolves once the dialog is closed, which removes the key from the page. */
export function showKey(title, key) {
  return new Promise((resolve) => {
    const input = element("input.key", { name: "key", readonly: true, value: key });
    input.addEventListener("focus", () => input.select());
    const status = element("p.quiet", { role: "status" });
    async function copy() {
      try {
        await navigator.clipboard.writeText(key);
        status.textContent = "Copied.";
      } catch {
        input.focus();
        status.textContent = "The browser would not copy the key. It is selected: copy it by hand.";
      }
    }
    const hint = "Copy it now. Only its hash is stored, so it cannot be shown again.";
    const done = button("Done", () => dialog.close(), { kind: "primary" });
    const actions = element("div.actions", {}, button("Copy", copy), done);
    const dialog = showDialog(title, [field("API key", input, hint), status, actions], resolve);
  });
}

function showDialog(title, content, onClosed) {
  const heading = element("h2", { id: "dialog-title" }, title);
  const dialog = element("dialog", { "aria-labelledby": heading.id }, heading, content);
  dialog.addEventListener("close", () => {
    dialog.remove();
    onClosed();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
