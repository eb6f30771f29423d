import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { asText, bytes, link, plural } from "../format.js";
import {
  PAGE_SIZE,
  alertBox,
  empty,
  heading,
  pager,
  presence,
  searchBox,
  table,
  tabs,
  withinTotal,
} from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";

const COLUMNS = ["Minion", "Status", "Address", "System", "Kernel", "Salt", "CPUs", "Memory"];

function row({ id, connected, address, grains }) {
  const grain = (name) => asText(grains?.[name] ?? "");
  return h(
    "tr",
    {},
    h("td", {}, h("a.id", { href: link("minion", { id }), title: id, "data-key": `minion ${id}` }, id)),
    h("td", {}, presence(connected)),
    h("td.mono.dim", {}, address),
    h("td", {}, `${grain("os")} ${grain("osrelease")}`),
    h("td.dim", {}, grain("kernelrelease")),
    h("td", {}, grain("saltversion")),
    h("td", {}, grain("num_cpus")),
    h("td", {}, typeof grains?.mem_total === "number" && bytes(grains.mem_total * 2 ** 20)),
  );
}

export function fleetPage({ session, query, remember, signal }) {
  const view = { search: query.search ?? "", state: query.state ?? "all", offset: Number(query.offset) || 0 };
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
    const choices = [
      ["all", "All", counts.all],
      ["connected", "Connected", counts.connected],
      ["away", "Away", counts.away],
    ];
    fill(
      filters,
      tabs(choices, view.state, (state) => change({ state })),
    );
    const nothing =
      counts.all || view.search
        ? empty(
            "No minion matches",
            "Search by a part of the id, the start of the address, or a grain such as os:Debian.",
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
