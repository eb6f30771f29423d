// A state run: failures first, then changes with their diffs, and the rest folded away.

import { h } from "../dom.js";
import { asText, count, duration, isMap, plural } from "../format.js";
import { badge, disclosure } from "./controls.js";
import { inParts, valueView } from "./value.js";

const KINDS = {
  failed: { tone: "bad", label: "Failed" },
  changed: { tone: "warn", label: "Changed" },
  planned: { tone: "info", label: "Would change" },
  unchanged: { tone: "good", label: "Unchanged" },
};

const hasChanges = ({ changes }) => (isMap(changes) ? Object.keys(changes).length > 0 : Boolean(changes));

function kindOf(state) {
  if (state.result === null) return "planned";
  return !state.result ? "failed" : hasChanges(state) ? "changed" : "unchanged";
}

/** The states of a return by kind, or null if it is not a state run. */
export function statesOf(value) {
  const entries = isMap(value) ? Object.entries(value) : [];
  if (!entries.length || !entries.every(([key, state]) => key.includes("_|-") && isMap(state) && "result" in state)) {
    return null;
  }
  const states = { failed: [], changed: [], planned: [], unchanged: [] };
  const place = ([, state]) => (typeof state.__run_num__ === "number" ? state.__run_num__ : 0);
  for (const [key, state] of entries.sort((one, other) => place(one) - place(other))) {
    const [module, id, ...rest] = key.split("_|-");
    states[kindOf(state)].push({ ...state, id, fun: `${module}.${rest.at(-1)}` });
  }
  return states;
}

export function stateCounts(states) {
  const counts = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, states[kind].length]));
  counts[counts.planned ? "planned" : "changed"] += states.failed.filter(hasChanges).length;
  const shown = Object.entries(KINDS).filter(([kind]) => counts[kind]);
  return shown.map(([kind, { tone, label }]) =>
    h(`span.tally.${kind === "unchanged" ? "dim" : tone}`, {}, `${count(counts[kind])} ${label.toLowerCase()}`),
  );
}

function stateView(state) {
  const { tone, label } = KINDS[kindOf(state)];
  const took = typeof state.duration === "number" && duration(state.duration);
  const facts = [state.__sls__ && asText(state.__sls__), took].filter(Boolean).join(" · ");
  const notes = [state.comment, state.warnings].flat().filter(Boolean).map(asText).join("\n");
  const name = state.name != null && state.name !== state.id && h("code.dim", {}, asText(state.name));
  return h(
    `section.state.${tone}`,
    {},
    h("header", {}, badge(tone, label), h("b", {}, state.id), h("code", {}, state.fun), name, h("small", {}, facts)),
    notes && valueView(notes),
    hasChanges(state) && valueView(state.changes),
  );
}

export function highstateView({ failed, changed, planned, unchanged }) {
  const rest = () => inParts(unchanged, stateView);
  return [
    inParts([...failed, ...changed, ...planned], stateView),
    unchanged.length > 0 && disclosure(h("span.dim", {}, plural(unchanged.length, "unchanged state")), rest),
  ];
}
