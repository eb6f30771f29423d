import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { asText, bytes, link, oneLine, plural } from "../format.js";
import {
  PAGE_SIZE,
  alertBox,
  badge,
  empty,
  heading,
  offsetIn,
  oneOf,
  pager,
  searchBox,
  table,
  tabs,
  withinTotal,
} from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";
import { CONDITIONS, lastSeen, standing, verdictBadge } from "../parts/record.js";

const COLUMNS = ["Minion", "Status", "Seen", "Address", "Last run", "System", "Salt"];

function row(minion) {
  const { id, last_address, last_run, has_failed, has_drifted, version, grains } = minion;
  const grain = (name) => asText(grains?.[name] ?? "");
  const memory = typeof grains?.mem_total === "number" && bytes(grains.mem_total * 2 ** 20);
  const hardware = [grain("kernelrelease"), grain("num_cpus") && `${grain("num_cpus")} CPUs`, memory];
  return h(
    "tr",
    {},
    h("td.wraps", {}, h("a.id", { href: link("minion", { id }), "data-key": `minion ${id}` }, id)),
    h("td", {}, standing(minion)),
    h("td.dim", {}, lastSeen(minion)),
    h("td.mono.dim.wraps", {}, last_address),
    h("td.wraps", {}, last_run && verdictBadge(has_failed ? "failed" : last_run.verdict), has_drifted && [" ", badge("info", "Drifted")]),
    h("td.wraps", { title: hardware.filter(Boolean).join(", ") }, oneLine(`${grain("os")} ${grain("osrelease")}`, 80)),
    h("td.wraps", {}, oneLine(grain("saltversion") || (version ?? ""), 40)),
  );
}

export function fleetPage({ session, query, remember, signal }) {
  const view = { search: query.search ?? "", state: oneOf(query.state, Object.keys(CONDITIONS)), offset: offsetIn(query) };
  const [alert, subtitle, filters, list] = [alertBox(), h("span"), h("div"), h("div")];

  function change(part) {
    remember(Object.assign(view, { offset: 0 }, part));
    refresh();
  }

  function draw({ minions, total, counts }) {
    if (view.offset && view.offset >= total) return change({ offset: withinTotal(view.offset, total) });
    subtitle.textContent = view.search
      ? `${plural(counts.all, "minion")} found`
      : `${plural(counts.all, "accepted minion")}`;
    const choices = Object.entries(CONDITIONS).map(([state, { label }]) => [state, label, counts[state]]);
    fill(
      filters,
      tabs(choices, view.state, (state) => change({ state })),
    );
    const nothing =
      counts.all || view.search
        ? empty(
            "No minion matches",
            "Search by a part of the id, the start of the address, a glob, or a grain such as os:Debian.",
          )
        : empty("No minions yet", "A minion shows here once its key is accepted, if your ACL includes it.");
    fill(
      list,
      total ? table("fleet", COLUMNS, minions.map(row)) : nothing,
      pager(view.offset, total, (offset) => change({ offset })),
    );
  }

  const load = () => get("master/minions", { ...view, limit: PAGE_SIZE });
  const refresh = keepCurrent({ seconds: 2, signal, alert, load, draw });
  return [
    heading("Fleet", subtitle, session.may.publish && h("a.button.primary", { href: link("run") }, "Run a job")),
    alert,
    h(
      "div.toolbar",
      {},
      searchBox("Search by id, address or grain:value", view.search, (search) => change({ search })),
      filters,
    ),
    h("div.card", {}, list),
  ];
}
