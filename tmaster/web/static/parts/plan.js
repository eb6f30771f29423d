// An orchestration or a rollout: its controls, its plan as a graph, and its steps with the failures first.

import { get, post } from "../api.js";
import { fill, h, svg } from "../dom.js";
import { count, duration, link, oneLine } from "../format.js";
import { alertBox, badge, confirmed, disclosure } from "./controls.js";
import { keepCurrent } from "./live.js";
import { resultOf, resultRow } from "./result.js";
import { inParts, valueView } from "./value.js";

// In the order of the list.
const STATUSES = {
  failed: ["bad", "Failed"],
  unknown: ["bad", "Unknown"],
  silent: ["bad", "No return"],
  cancelled: ["bad", "Cancelled"],
  blocked: ["bad", "Blocked"],
  "awaiting approval": ["warn", "To approve"],
  paused: ["warn", "Paused"],
  running: ["info", "Running"],
  retrying: ["info", "Retrying"],
  would_change: ["info", "Would change"],
  changed: ["warn", "Changed"],
  succeeded: ["good", "Succeeded"],
  waiting: ["idle", "Waiting"],
  skipped: ["idle", "Skipped"],
};
const ORDER = Object.keys(STATUSES);
const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [136, 44, 30, 14];
const MOST_NODES = 300;

export const statusBadge = (status) => badge(...STATUSES[status]);

/** Asks first where work is killed. */
export async function steer(jid, action, alert) {
  const warning = h("p", {}, "It is killed on the minions that are at work, and nothing further starts.");
  if (action === "cancel" && !(await confirmed("Cancel this job?", warning, "Kill it", "danger"))) return;
  try {
    await post(`master/runs/${encodeURIComponent(jid)}`, { action });
    alert.textContent = "";
  } catch (error) {
    alert.textContent = error.message;
  }
}

function actionsOf({ status, is_over: isOver, may_steer: maySteer }) {
  if (!maySteer || status === "succeeded") return [];
  if (isOver) return [["resume", "Resume from the failure"]];
  const first = { paused: ["resume", "Resume"], "awaiting approval": ["approve", "Approve the next stage"] }[status];
  return [first ?? ["pause", "Pause"], ["halt", "Start no more"], ["cancel", "Cancel"]];
}

function stageStatus({ minions, awaits_approval: awaits }) {
  return awaits ? "awaiting approval" : ORDER.find((status) => minions[status]);
}

/** A rollout's nodes are its stages. */
function nodesOf({ kind, steps }) {
  const stages = kind === "rollout" && steps[0]?.stages;
  if (!stages?.length) return steps.map((step, index) => ({ ...step, index, title: step.id, note: step.function }));
  return stages.map((stage, index) => ({
    index,
    title: `Stage ${index + 1}`,
    note: `${count(stage.minions.succeeded?.length ?? 0)} of ${count(Object.values(stage.minions).flat().length)} succeeded`,
    status: stageStatus(stage),
    needs: index ? [["require", index - 1]] : [],
    stages: [stage],
    absent: index ? {} : steps[0].absent,
  }));
}

/** A step stands right of what it needs, and of the last one before it that is not parallel. */
function placed(nodes) {
  const heights = [];
  let floor = 0;
  const places = [];
  for (const node of nodes) {
    const column = Math.max(floor, ...node.needs.map(([, other]) => places[other].column + 1));
    heights[column] = (heights[column] ?? 0) + 1;
    places.push({ column, x: column * (WIDTH + GAP_X) + 2, y: (heights[column] - 1) * (HEIGHT + GAP_Y) + 26 });
    floor = node.is_parallel ? floor : column + 1;
  }
  return places;
}

function edge(from, to, kind) {
  const [left, right] = [from.x + WIDTH, to.x];
  const [start, end] = [from.y + HEIGHT / 2, to.y + HEIGHT / 2];
  const d =
    to.column - from.column > 1
      ? `M${from.x + WIDTH / 2} ${from.y}C${from.x + WIDTH / 2} -4 ${to.x + WIDTH / 2} -4 ${to.x + WIDTH / 2} ${to.y}`
      : `M${left} ${start}C${right} ${start} ${left} ${end} ${right} ${end}`;
  return svg("path", { d, class: `edge ${kind.startsWith("onfail") ? "onfail" : ""}` }, svg("title", {}, kind));
}

function graph(nodes, open) {
  const places = placed(nodes);
  const box = (node, { x, y }) =>
    svg(
      "g",
      {
        class: `node ${STATUSES[node.status][0]}`,
        transform: `translate(${x} ${y})`,
        tabindex: 0,
        role: "button",
        "data-key": `node ${node.index}`,
        onclick: () => open(node.index),
        onkeydown: (event) => event.key === "Enter" && open(node.index),
      },
      svg("title", {}, `${node.title}: ${STATUSES[node.status][1]}`),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 7 }),
      svg("text", { x: 10, y: 18 }, oneLine(node.title, 14)),
      svg("text", { x: 10, y: 35, class: "note" }, STATUSES[node.status][1]),
    );
  const size = {
    width: Math.max(...places.map(({ x }) => x)) + WIDTH + 2,
    height: Math.max(...places.map(({ y }) => y)) + HEIGHT + 2,
  };
  return svg(
    "svg",
    { ...size, role: "group", "aria-label": "The plan" },
    nodes.map((node, index) => node.needs.map(([kind, other]) => edge(places[other], places[index], kind))),
    nodes.map((node, index) => box(node, places[index])),
  );
}

function minionsOf({ stages = [], absent = {} }) {
  const lines = ORDER.map((status) => [STATUSES[status][1], stages.flatMap(({ minions }) => minions[status] ?? [])]);
  return [...lines, ["Down", Object.keys(absent)]].map(
    ([label, names]) => names.length > 0 && h("p", {}, h("b", {}, `${label}: `), oneLine(names.join(", "), 5000)),
  );
}

function returnsOf(jid, node) {
  const place = h("div");
  const verdictOf = (value) => {
    const { states } = resultOf({ return: value });
    if (states) return ["failed", "changed"].find((kind) => states[kind].length) ?? (states.planned.length ? "would_change" : "succeeded");
    return value === false || (node.function === "salt.state" && node.status === "failed") ? "failed" : "succeeded";
  };
  const draw = ({ result }) => {
    const { ret } = result?.changes ?? {};
    if (!ret || !["salt.state", "salt.function"].includes(node.function)) return result && valueView(result.changes);
    const results = Object.entries(ret).map(([minion, value]) => [minion, resultOf({ verdict: verdictOf(value), return: value })]);
    const rank = ([, { outcome }]) => ORDER.indexOf(outcome);
    results.sort((one, other) => rank(one) - rank(other) || one[0].localeCompare(other[0]));
    return h("div.rows", {}, inParts(results, ([minion, each]) => resultRow(minion, each, results.length === 1)));
  };
  get(`master/runs/${encodeURIComponent(jid)}/step`, { index: node.index }).then(
    (found) => fill(place, draw(found)),
    (error) => fill(place, h("span.bad", {}, error.message)),
  );
  return place;
}

function row(run, node, isOpen) {
  const gist = [node.note, node.duration > 0 && duration(node.duration), oneLine(node.comment ?? "", 100)];
  const summary = [statusBadge(node.status), h("span.id", {}, node.title), h("span.gist", {}, gist.filter(Boolean).join(" · "))];
  const hasJob = node.jid && node.jid !== run.jid && /^salt\.(state|function|runner|wheel)$/.test(node.function);
  const content = () => [
    node.comment && h("pre", {}, node.comment),
    minionsOf(node),
    hasJob && h("p", {}, h("a.id", { href: link("job", { jid: node.jid }) }, `Its job ${node.jid}`)),
    run.kind === "orchestration" && "comment" in node && returnsOf(run.jid, node),
  ].filter(Boolean);
  return disclosure(summary, content, isOpen);
}

export function planCard(jid, signal) {
  const [alert, refusal, bar, picture, list] = [alertBox(), alertBox(), h("div.toolbar"), h("div.plan"), h("div.rows")];
  const rows = new Map(); // By index, with what each was drawn from, so that what is open stays open.

  function open(index) {
    const { element } = rows.get(index);
    element.open = true;
    element.scrollIntoView({ block: "nearest" });
  }

  function draw(run) {
    const button = ([action, label]) =>
      h("button", { "data-key": action, onclick: () => steer(jid, action, refusal).then(refresh) }, label);
    const unit = run.kind === "rollout" ? "minions" : "steps";
    const reason = run.kind === "rollout" && run.steps[0]?.comment;
    const progress = h("span", { role: "status" }, reason || `${count(run.done)} of ${count(run.total)} ${unit}`);
    fill(bar, statusBadge(run.status), progress, actionsOf(run).map(button));
    const nodes = nodesOf(run);
    fill(picture, nodes.length > 0 && graph(nodes.slice(0, MOST_NODES), open));
    for (const node of nodes) {
      const [known, text] = [rows.get(node.index), JSON.stringify(node)];
      const isOpen = known?.element.open || ["failed", "unknown"].includes(node.status);
      if (known?.text !== text) rows.set(node.index, { text, element: row(run, node, isOpen) });
    }
    const rank = ({ status }) => Number(STATUSES[status][0] !== "bad");
    const sorted = nodes.toSorted((one, other) => rank(one) - rank(other));
    fill(list, run.errors.map((error) => h("pre.bad", {}, error)), sorted.map(({ index }) => rows.get(index).element));
  }

  const load = () => get(`master/runs/${encodeURIComponent(jid)}`);
  const refresh = keepCurrent({ seconds: 1, signal, alert, load, draw });
  return [alert, refusal, bar, h("div.card.run", {}, picture, list)];
}
