// What most pages are made of.

import { debounced, fill, h } from "../dom.js";
import { count } from "../format.js";

export const PAGE_SIZE = 100;

export function heading(title, subtitle, ...actions) {
  return h("header.heading", {}, h("div", {}, h("h1", {}, title), h("p", {}, subtitle)), h("div.actions", {}, actions));
}

export const alertBox = () => h("p.alert", { role: "alert" });

export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

export const empty = (title, hint) => h("div.empty", {}, h("b", {}, title), hint && h("p", {}, hint));

export const presence = (isConnected) =>
  h(`span.dot.${isConnected ? "good" : "idle"}`, {}, isConnected ? "Connected" : "Away");

export function searchBox(label, value, onChange) {
  const attributes = { type: "search", value, placeholder: label, "aria-label": label, spellcheck: "false" };
  const input = h("input.search", {
    ...attributes,
    oninput: debounced(120, () => input.isConnected && onChange(input.value)),
  });
  return input;
}

/** `choices` are [value, label, count]. */
export function tabs(choices, current, onChoose) {
  const tab = ([value, label, number]) =>
    h(
      "button",
      { "aria-pressed": String(value === current), "data-key": `tab ${value}`, onclick: () => onChoose(value) },
      label,
      number != null && [" ", h("span", {}, count(number))],
    );
  return h("div.tabs", { role: "group" }, choices.map(tab));
}

/** The style sheet gives each kind of table its widths, so that no minion's text can push a column out of sight. */
export function table(kind, columns, rows) {
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      columns.map((column) => h("th", { scope: "col" }, column)),
    ),
  );
  return h("div.scroller", {}, h(`table.${kind}`, {}, head, h("tbody", {}, rows)));
}

export function pager(offset, total, onMove) {
  if (total <= PAGE_SIZE && !offset) return null;
  const move = (label, to) =>
    h("button", { disabled: to < 0 || to >= total, "data-key": label, onclick: () => (scrollTo(0, 0), onMove(to)) }, label);
  const range = `${count(offset + 1)}–${count(Math.min(offset + PAGE_SIZE, total))} of ${count(total)}`;
  return h(
    "footer.pager",
    {},
    h("span", {}, range),
    move("Previous", offset - PAGE_SIZE),
    move("Next", offset + PAGE_SIZE),
  );
}

/** Whatever the address holds, these give a value that the master takes. */
export const offsetIn = (query) => (/^\d{1,9}$/.test(query.offset) ? Number(query.offset) : 0);
export const oneOf = (value, choices) => (choices.includes(value) ? value : choices[0]);

/** The last page that has something, for an offset that lies past it. */
export const withinTotal = (offset, total) =>
  Math.max(0, Math.min(offset, (Math.ceil(total / PAGE_SIZE) - 1) * PAGE_SIZE));

/** A <details> whose content is only made once it is opened. */
export function disclosure(summary, content, isOpen = false) {
  const body = h("div.disclosed");
  const make = () => body.hasChildNodes() || fill(body, content());
  if (isOpen) make();
  return h("details", { open: isOpen, ontoggle: make }, h("summary", {}, summary), body);
}

/** Resolves to whether the user agreed. */
export function confirmed(title, content, action, tone = "primary") {
  const close = (label, value, classes) => h(`button${classes}`, { onclick: () => dialog.close(value) }, label);
  const buttons = h("div.actions", {}, close("Cancel", "", ""), close(action, "yes", `.${tone}`));
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), content, buttons);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
