import { listen } from "../api.js";
import { fill, h, throttled } from "../dom.js";
import { clock, count, oneLine } from "../format.js";
import { disclosure, empty, heading, searchBox } from "../parts/controls.js";
import { valueView } from "../parts/value.js";

const KEPT = 1000;
const SHOWN = 100;
const TELLING = ["act", "fun", "tgt", "return", "user"];
const ROUTINE = ["_stamp", "cmd", "tag", "pretag", "pub"];

/** The fields that say most, or else all that are not routine. */
function gist(data) {
  const telling = TELLING.filter((name) => name in data);
  const names = telling.length ? [...telling, "id"].filter((name) => name in data) : Object.keys(data);
  const shown = names.filter((name) => !ROUTINE.includes(name)).slice(0, 8);
  return shown.map((name) => `${name}=${oneLine(data[name], 60)}`).join(" ");
}

/** A `*` in the filter stands for any text. */
function hasInOrder(tag, parts) {
  let from = 0;
  return parts.every((part) => (from = tag.indexOf(part, from)) >= 0 && (from += part.length) >= 0);
}

function row({ tag, data, time }) {
  const summary = [
    h("time.dim", {}, clock(time)),
    h("code.tag", {}, oneLine(tag, 200)),
    h("code.gist", {}, gist(data)),
  ];
  return disclosure(summary, () => valueView(data));
}

export function eventsPage({ query, remember, signal }) {
  const [status, list] = [h("span.facts"), h("div")];
  const [watched, others] = [[], []];
  const events = () => [...watched, ...others].sort((one, other) => one.number - other.number);
  let search = query.search ?? "";
  let frozen = null; // What was there at a pause.
  let isOpen = false;
  let seen = 0;

  const matches = (event) => hasInOrder(event.tag.toLowerCase(), search.trim().toLowerCase().split("*"));

  function drawStatus() {
    const state = !isOpen
      ? h("span.dot.bad", {}, "Connecting")
      : frozen
        ? h("span.dot.warn", {}, "Paused")
        : h("span.dot.good", {}, "Live");
    fill(status, state, h("span", {}, `${count(seen)} seen`));
    pause.textContent = frozen ? "Resume" : "Pause";
  }

  function drawList() {
    const rows = (frozen ?? events())
      .filter(matches)
      .slice(-SHOWN)
      .reverse()
      .map((event) => (event.row ??= row(event)));
    fill(
      list,
      rows.length
        ? h("div.rows", {}, rows)
        : empty("Waiting for events", "Those that your ACL allows show here as they happen."),
    );
  }

  const drawSoon = throttled(250, () => (drawStatus(), frozen || drawList()));

  function onEvent(event) {
    seen += 1;
    // A flood of others does not push out those that are being watched.
    const isWatched = matches(event);
    const kept = isWatched ? watched : others;
    if (kept.push({ ...event, number: seen, time: new Date() }) > KEPT) kept.shift();
    drawSoon();
  }

  function setPaused(isPaused) {
    frozen = isPaused ? (frozen ?? events()) : null;
    drawStatus();
    if (!isPaused) drawList();
  }

  function onSearch(text) {
    remember({ search: (search = text) });
    drawList();
  }

  const setOpen = (value) => () => ((isOpen = value), drawStatus());
  const pause = h("button", { onclick: () => setPaused(!frozen) });
  // An event that is being read must not scroll away.
  list.addEventListener("toggle", ({ target }) => target.open && setPaused(true), true);
  listen("", signal, { onEvent, onOpen: setOpen(true), onLost: setOpen(false) });
  setPaused(false);
  return [
    heading("Events", status, pause),
    h("div.toolbar", {}, searchBox("Filter by tag, with * for any text", search, onSearch)),
    h("div.card", {}, list),
  ];
}
