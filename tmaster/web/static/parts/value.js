// Any value, as Salt's nested output shows it. A large one is drawn a part at a time.

import { fill, h } from "../dom.js";
import { asText, count, isMap, oneLine } from "../format.js";
import { disclosure } from "./controls.js";

const ITEMS_AT_ONCE = 200;
const CHARACTERS_AT_ONCE = 50_000;
const NODES_AT_ONCE = 2000;

/** The first items, and a button for the next. */
export function inParts(items, draw, size = ITEMS_AT_ONCE) {
  const first = items.slice(0, size).map(draw);
  if (items.length <= size) return first;
  const showMore = () => more.replaceWith(...inParts(items.slice(size), draw, size));
  const more = h("button.more", { onclick: showMore }, `Show more (${count(items.length - size)} left)`);
  return [...first, more];
}

/** Only the pair before a file's first hunk is a header. Elsewhere `---` is a removed line that starts with `--`. */
function lineTone(lines, place) {
  const isHeader = (at) => lines[at]?.startsWith("---") && lines[at + 1]?.startsWith("+++") && lines[at + 2]?.startsWith("@@");
  const line = lines[place];
  if (line.startsWith("@@") || isHeader(place) || isHeader(place - 1)) return ".hunk";
  return line.startsWith("+") ? ".added" : line.startsWith("-") ? ".removed" : "";
}

function text(value, name) {
  if (name === "diff" && value.includes("\n")) {
    const lines = value.trimEnd().split("\n");
    const draw = (place) => h(`div${lineTone(lines, place)}`, {}, lines[place] || " ");
    return h("pre.diff", {}, inParts([...lines.keys()], draw));
  }
  const element = h("pre", {}, value.slice(0, CHARACTERS_AT_ONCE));
  if (value.length > CHARACTERS_AT_ONCE) {
    const label = `Show all ${count(value.length)} characters`;
    element.append(h("button.more", { onclick: () => fill(element, value) }, label));
  }
  return element;
}

export function valueView(value, name = "", budget = { left: NODES_AT_ONCE }) {
  budget.left -= 1;
  if (typeof value === "string" && value) return text(value, name);
  const entries = isMap(value) ? Object.entries(value) : Array.isArray(value) ? [...value.entries()] : [];
  if (!entries.length) return h("pre.literal", {}, value === "" ? '""' : asText(value));
  if (budget.left <= 0) return disclosure(h("code.dim", {}, oneLine(value, 80)), () => valueView(value));
  const draw = ([key, item]) =>
    h("div.entry", {}, h("span.name", {}, Array.isArray(value) ? "–" : key), valueView(item, key, budget));
  return h("div.tree", {}, inParts(entries, draw));
}
