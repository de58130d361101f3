// Buttons and dialogs that give orders. The controller decides what a role may do; these only leave out what it would refuse.

import { Silence } from "./api.js";
import { banner, h, set } from "./dom.js";

/** Has the page look again at once. */
export const changed = () => dispatchEvent(new Event("changed"));

export const explain = (error) =>
  error instanceof Silence ? `${error.message} It may have taken the request all the same; look before you try again.` : error.message;

function open(title, ...children) {
  const dialog = h("dialog", h("h2", title), children);
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function tell(title, ...children) {
  const close = set(h("button", "Close"), { onclick: () => dialog.close() });
  const dialog = open(title, h("div.stack", children, h("div.buttons", close)));
}

/** It is disabled while `act` runs, and a failure is shown in a dialog. `spec` may add `.primary` or `.danger`. */
export function button(text, act, spec = "") {
  const element = set(h(`button${spec}`, text), { type: "button" });
  element.onclick = async (event) => {
    // The second click of a double one may land on what the first has brought there, such as Resume after Pause.
    if (event.detail > 1) return;
    const hadFocus = element === document.activeElement;
    element.disabled = true;
    try {
      await act();
    } catch (error) {
      tell(`${text} has failed`, banner("bad", explain(error)));
    }
    element.disabled = false;
    if (hadFocus && document.activeElement === document.body) element.focus({ preventScroll: true });
    changed();
  };
  return element;
}

/** Fields in a row. Enter in one of them presses `go`. */
export function controls(fields, go) {
  const form = set(h("form.controls", fields, go), { onsubmit: (event) => event.preventDefault() });
  form.onkeydown = (event) => event.key === "Enter" && event.target.matches("input") && go?.click();
  return form;
}

export function field(name, label, properties = {}, tag = "input") {
  const input = set(h(tag), { name, autocomplete: "off", spellcheck: false, ...properties });
  return properties.type === "checkbox" ? h("label.check", input, label) : h("label", label, input);
}

export const choice = (name, label, options) => h("label", label, set(h("select", options.map((one) => h("option", one))), { name }));

/** Without those that are empty. A box that is ticked is true. */
export function valuesOf(form) {
  const value = (input) => (input.type === "checkbox" ? input.checked : input.value.trim());
  return Object.fromEntries([...form.elements].filter((input) => input.name && value(input)).map((input) => [input.name, value(input)]));
}

/** A form in a dialog, which stays open with the reason if `act` fails. With `typed`, that must be typed first. */
export function ask(title, { text, fields = [], verb, typed, act }) {
  const refusal = set(banner("bad"), { hidden: true, role: "alert" });
  const go = h(typed ? "button.danger" : "button.primary", verb);
  const back = set(h("button", "Back"), { type: "button", onclick: () => dialog.close() });
  const consent = typed && field("typed", ["Type ", h("code", typed), " to go on"]);
  const form = h("form.stack", text && h("div.prose", text), fields, consent, refusal, h("div.buttons", back, go));
  const dialog = open(title, form);
  let isBusy = false;
  // An order that has been sent cannot be taken back by closing this.
  dialog.oncancel = (event) => isBusy && event.preventDefault();
  form.oninput = () => ([back.disabled, go.disabled] = [isBusy, isBusy || valuesOf(form).typed !== typed]);
  form.oninput();
  form.onsubmit = async (event) => {
    event.preventDefault();
    isBusy = back.disabled = go.disabled = refusal.hidden = true;
    try {
      await act(valuesOf(form));
      dialog.close();
    } catch (error) {
      if (dialog.open) set(refusal, { hidden: false, textContent: explain(error) });
      else tell(`${title} has failed`, banner("bad", explain(error)));
    }
    isBusy = false;
    form.oninput();
    changed();
  };
}

/** `a=b, c=d`, as the command line reads labels. */
export function readLabels(text = "") {
  const pairs = text.split(/[\s,]+/).filter(Boolean).map((word) => {
    const [, key, value] = word.match(/^([^=]+)=(.*)$/) ?? [];
    if (!key) throw new Error(`${word}: expected KEY=VALUE`);
    return [key, value];
  });
  return Object.fromEntries(pairs);
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  set(h("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
