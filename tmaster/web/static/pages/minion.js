import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { asText, link } from "../format.js";
import { alertBox, empty, heading, presence, searchBox } from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";
import { valueView } from "../parts/value.js";

export function minionPage({ session, query: { id = "" }, signal }) {
  const [alert, subtitle, list] = [alertBox(), h("span.facts"), h("div.card.padded.grains")];
  let grains = null;
  let wanted = "";

  function drawGrains() {
    if (!grains) return fill(list, empty("No grains to show", "The master has none cached, or your ACL hides them."));
    const found = Object.entries(grains)
      .filter(([name, value]) => `${name}:${asText(value)}`.toLowerCase().includes(wanted))
      .sort(([one], [other]) => one.localeCompare(other));
    fill(list, found.length ? valueView(Object.fromEntries(found)) : empty("No grain matches"));
  }

  function draw(minion) {
    fill(subtitle, presence(minion.connected), h("code", {}, minion.address));
    grains = minion.grains;
    drawGrains();
  }

  function search(text) {
    wanted = text.trim().toLowerCase();
    drawGrains();
  }

  keepCurrent({ seconds: 10, signal, alert, load: () => get(`master/minions/${encodeURIComponent(id)}`), draw });
  const run = (label, fun, args) =>
    h("a.button", { href: link("run", { tgt: id, tgt_type: "list", fun, args }) }, label);
  const actions = [run("Ping", "test.ping"), run("Test highstate", "state.apply", "test=True"), run("Run a job")];
  return [
    heading(id, subtitle, session.may.publish && actions),
    alert,
    h("div.toolbar", {}, searchBox("Search its grains", "", search)),
    list,
  ];
}
