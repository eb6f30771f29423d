// What the record says of minions, state runs and jobs.

import { h } from "../dom.js";
import { ago, commandLine, count, link, moment, names, oneLine, timeOfJob } from "../format.js";
import { badge, presence, table } from "./controls.js";
import { OUTCOMES } from "./result.js";

export const CONDITIONS = {
  all: { label: "All" },
  connected: { label: "Connected", tone: "good", meaning: "Connected now" },
  away: { label: "Away", tone: "idle", meaning: "Accepted, and not connected" },
  failed: { label: "Failed", tone: "bad", meaning: "The last highstate or state run failed" },
  drifted: { label: "Drifted", tone: "info", meaning: "The last dry run would change something" },
  unseen: { label: "Unseen", tone: "warn", meaning: "Not seen for a week" },
  blocked: { label: "Blocked", tone: "warn", meaning: "The key is not accepted, or the pillar fails" },
};
const OBSTACLES = { pending: "Key pending", denied: "Key denied", rejected: "Key rejected", pillar: "Pillar fails" };

export const standing = ({ connected, obstacle }) =>
  obstacle ? h("span.dot.bad", {}, OBSTACLES[obstacle]) : presence(connected);

export const lastSeen = ({ connected, last_seen }) => (connected ? "now" : last_seen ? ago(last_seen) : "never");

export const verdictBadge = (verdict) => badge(OUTCOMES[verdict ?? "silent"].tone, OUTCOMES[verdict ?? "silent"].label);

export const dryBadge = () => badge("info", "Dry run");

function outcome(job) {
  if ("verdict" in job) return verdictBadge(job.verdict);
  if (job.is_running) return h("span.dim", {}, "running");
  const counts = { ...job, silent: job.no_return };
  return Object.entries(OUTCOMES).map(
    ([name, { tone, label }]) =>
      counts[name] > 0 && h(`span.tally.${tone}`, {}, `${count(counts[name])} ${label.toLowerCase()}`),
  );
}

function jobRow(job) {
  const { jid, fun, arg, target, user, origin, is_dry } = job;
  return h(
    "tr",
    {},
    h("td.dim", { title: jid }, moment(timeOfJob(jid))),
    h(
      "td.wraps",
      {},
      h("a.id", { href: link("job", { jid }), "data-key": `job ${jid}` }, names(fun) || "unknown"),
      " ",
      h("code.dim", {}, commandLine(arg, 40)),
      is_dry && [" ", dryBadge()],
    ),
    h("td.mono", { title: target }, oneLine(target, 60)),
    h("td", {}, user || h("span.dim", {}, origin)),
    h("td.wraps", {}, outcome(job)),
  );
}

export const jobsTable = (jobs) => table("jobs", ["Started", "Function", "Target", "User", "Outcome"], jobs.map(jobRow));
