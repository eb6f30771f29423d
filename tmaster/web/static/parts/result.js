// One minion's result of a job: how it went, and its row.

import { fill, h } from "../dom.js";
import { isMap, oneLine } from "../format.js";
import { badge, disclosure } from "./controls.js";
import { highstateView, stateCounts, statesOf } from "./highstate.js";
import { valueView } from "./value.js";

/** The master's verdicts, and silence, in the order in which they are listed. */
export const OUTCOMES = {
  failed: { tone: "bad", label: "Failed" },
  would_change: { tone: "info", label: "Would change" },
  changed: { tone: "warn", label: "Changed" },
  succeeded: { tone: "good", label: "Succeeded" },
  silent: { tone: "idle", label: "No return" },
};

const SILENCES = {
  at_work: { tone: "info", label: "At work", meaning: "It is running the job." },
  held: { tone: "info", label: "Held", meaning: "The master keeps the job for it until it is back." },
  away: { tone: "warn", label: "Away", meaning: "It is not connected." },
  lost: { tone: "bad", label: "Lost", meaning: "It is not running the job, so no return will come." },
};

/** `stored` has no `return` if that was too large to come with the rest. */
export function resultOf(stored) {
  if (!stored) return { outcome: "silent" };
  // A runner's or wheel function's result is stored inside its event.
  const isMasters = isMap(stored.return) && /^(runner|wheel)\./.test(oneLine(stored.return.fun)) && stored.return.jid;
  const value = (isMasters ? stored.return : stored).return;
  return { outcome: stored.verdict, retcode: stored.retcode, value, states: statesOf(value), isWhole: value !== undefined };
}

const content = ({ states, value }) => (states ? highstateView(states) : valueView(value));

function fetched(fetchWhole) {
  const place = h("div", {}, h("span.dim", {}, "Loading…"));
  fetchWhole().then(
    (stored) => fill(place, stored ? content(resultOf(stored)) : "The job cache does not have this return."),
    (error) => fill(place, h("span.bad", {}, error.message)),
  );
  return place;
}

export function resultRow(minion, result, isOpen, fetchWhole) {
  const { outcome, retcode, why, states, value, isWhole } = result;
  const { tone, label, meaning } = SILENCES[why] ?? OUTCOMES[outcome];
  const gist = states
    ? stateCounts(states)
    : isWhole
      ? h("code", {}, oneLine(value))
      : outcome !== "silent" && "Open to load";
  const summary = [
    badge(tone, label),
    h("span.id", {}, minion),
    h("span.gist", {}, gist),
    retcode != null && h("small.exit", {}, `exit ${oneLine(retcode, 40)}`),
  ];
  if (outcome === "silent")
    return disclosure(summary, () => h("span.dim", {}, meaning ?? "It has not said whether it is at work."));
  return disclosure(summary, () => (isWhole ? content(result) : fetched(fetchWhole)), isOpen && isWhole);
}
