import { get, segment } from "../api.js";
import { fill, h } from "../dom.js";
import { ago, asText, count, duration, link, plural } from "../format.js";
import { alertBox, empty, heading, searchBox } from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";
import { jobsTable, lastSeen, standing, verdictBadge } from "../parts/record.js";
import { inParts, valueView } from "../parts/value.js";

const HISTORY = 10;

function runCard(title, run, changed) {
  if (!run) return h("section.card.padded", {}, h("h2", {}, title), h("p.dim", {}, "None is known."));
  const state = ({ id, function: fun, sls, has_failed }) =>
    h("p", {}, verdictBadge(has_failed ? "failed" : changed), " ", h("b", {}, id), " ", h("code.dim", {}, `${fun} in ${sls}`));
  const figures = `${plural(run.total, "state")}, ${count(run.failed)} failed, in ${duration(run.milliseconds)}`;
  return h(
    "section.card.padded",
    {},
    h("h2", {}, title, " ", verdictBadge(run.verdict)),
    h("p.dim", {}, h("a.id", { href: link("job", { jid: run.jid }) }, run.scope), `, ${ago(run.at)}: ${figures}`),
    inParts(run.states, state, 8),
  );
}

export function minionPage({ session, query: { id = "" }, signal }) {
  const [alert, subtitle, list] = [alertBox(), h("span.facts"), h("div.card.padded.grains")];
  const [actions, runs, history, missing] = [h("span.actions"), h("div.last-runs"), h("div.card"), h("div")];
  let grains = null;
  let wanted = "";

  function drawGrains() {
    if (!grains) return fill(list, empty("No grains to show", "The master has none cached, or your ACL hides them."));
    const found = Object.entries(grains)
      .filter(([name, value]) => `${name}:${asText(value)}`.toLowerCase().includes(wanted))
      .sort(([one], [other]) => one.localeCompare(other));
    fill(list, found.length ? valueView(Object.fromEntries(found)) : empty("No grain matches"));
  }

  function draw([minion, { jobs }]) {
    const seen = !minion.connected && h("span", {}, `last seen ${lastSeen(minion)}`);
    const version = minion.version && h("span", {}, `Salt ${minion.version}`);
    fill(subtitle, standing(minion), seen, h("code", {}, minion.last_address), version);
    // A list would be split at a comma or a blank, and ids may have those.
    const tgt = id.replace(/[*?[]/g, "[$&]").replace(/^\s|\s$/g, "[$&]");
    const run = (label, fun, args) => h("a.button", { href: link("run", { tgt, fun, args }), "data-key": label }, label);
    const offered = [run("Ping", "test.ping"), run("Test highstate", "state.apply", "test=True"), run("Run a job")];
    fill(actions, session.may.publish && minion.is_accepted && offered);
    const { last_run, last_highstate, last_dry_run } = minion;
    const highstate = last_highstate && last_highstate.jid !== last_run.jid && runCard("Last highstate", last_highstate, "changed");
    fill(runs, runCard("Last run", last_run, "changed"), highstate, runCard("Last dry run", last_dry_run, "would_change"));
    fill(history, jobs.length ? jobsTable(jobs) : empty("No jobs to show"));
    fill(missing);
    body.hidden = false;
    grains = minion.grains;
    drawGrains();
  }

  function search(text) {
    wanted = text.trim().toLowerCase();
    drawGrains();
  }

  function gone() {
    body.hidden = true;
    for (const part of [subtitle, actions]) fill(part);
    fill(missing, h("div.card", {}, empty("There is no such minion", "It has no key here, or your ACL hides it.")));
  }

  const body = h(
    "div.stack",
    { hidden: true },
    runs,
    h("div.toolbar", {}, h("h2", {}, "History"), h("div", {}, h("a.button", { href: link("jobs", { minion: id }) }, "All its jobs"))),
    history,
    h("div.toolbar", {}, h("h2", {}, "Grains"), h("div", {}, searchBox("Search its grains", "", search))),
    list,
  );
  const load = () => Promise.all([get(`master/minions/${segment(id)}`), get("master/record/jobs", { minion: id, limit: HISTORY })]);
  keepCurrent({ seconds: 3, signal, alert, load, draw, gone });
  return [heading(id || "Minion", subtitle, actions), alert, missing, body];
}
