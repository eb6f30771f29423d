import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration, link, plural } from "../format.js";
import { chart } from "../parts/chart.js";
import { alertBox, empty, heading, oneOf, table, tabs } from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";
import { CONDITIONS } from "../parts/record.js";

const TILES = ["failed", "drifted", "unseen", "blocked", "away", "connected"];
const CHARTED = ["failed", "drifted", "connected"];
const SPANS = [
  ["1", "Day"],
  ["7", "Week"],
  ["30", "Month"],
];
const ORDERS = [
  ["failed", "Fail most"],
  ["changed", "Always change"],
  ["slow", "Slowest"],
];
const STATE_COLUMNS = ["State", "Function", "SLS", "Runs", "Failed", "Changed", "Mean", "Longest"];

function tile(state, number) {
  const { label, tone, meaning } = CONDITIONS[state];
  return h(
    `a.card.tile.${number ? tone : "idle"}`,
    { href: link("fleet", { state }), "data-key": `tile ${state}` },
    h("b", {}, count(number)),
    h("span", {}, label),
    h("small", {}, meaning),
  );
}

function stateRow(state) {
  const figures = [state.runs, state.failed, state.changed].map(count);
  return h(
    "tr",
    {},
    h("td.id", { title: state.id }, state.id),
    h("td.mono", {}, state.function),
    h("td.mono.dim", { title: state.sls }, state.sls),
    [...figures, duration(state.mean_ms), duration(state.longest_ms)].map((figure) => h("td", {}, figure)),
  );
}

export function healthPage({ session, query, remember, signal }) {
  const first = (choices) => choices.map(([value]) => value);
  const view = { days: oneOf(query.days, first(SPANS)), order: oneOf(query.order, first(ORDERS)) };
  const [alert, subtitle, spans, orders] = [alertBox(), h("span"), h("div"), h("div")];
  const [tiles, list] = [h("div.tiles"), h("div.card")];
  const charts = CHARTED.map((name) =>
    chart({ title: CONDITIONS[name].label, tone: CONDITIONS[name].tone, read: (one) => one[name], show: count, floor: 2 }),
  );
  const past = h("div.charts", { hidden: true }, charts.map((each) => each.element));

  function change(part) {
    remember(Object.assign(view, part));
    refresh();
  }

  function draw([{ counts, history, is_filling }, ranked]) {
    subtitle.textContent = plural(counts.all, "accepted minion") + (is_filling ? "; older jobs are still being read" : "");
    fill(tiles, TILES.map((state) => tile(state, counts[state])));
    fill(spans, tabs(SPANS, view.days, (days) => change({ days })));
    past.hidden = !history;
    for (const each of history ? charts : []) each.draw([...history, { ...counts, time: Date.now() / 1000 }]);
    if (!ranked) return;
    fill(orders, tabs(ORDERS, view.order, (order) => change({ order })));
    fill(list, ranked.states.length ? table("states", STATE_COLUMNS, ranked.states.map(stateRow)) : empty("No such states"));
  }

  const load = () =>
    Promise.all([
      get("master/health", { seconds: view.days * 86400 }),
      session.may.see_states && get("master/record/states", { order: view.order, since: `${view.days}d`, limit: 10 }),
    ]);
  const refresh = keepCurrent({ seconds: 5, signal, alert, load, draw });
  return [
    heading("Health", subtitle, spans),
    alert,
    tiles,
    past,
    session.may.see_states && [h("div.toolbar", {}, h("h2", {}, "States"), orders), list],
  ];
}
