import { get, post, segment } from "../api.js";
import { debounced, fill, h } from "../dom.js";
import { count, link, plural, quoted, words } from "../format.js";
import { alertBox, empty, heading } from "../parts/controls.js";
import { inParts, valueView } from "../parts/value.js";

const TARGET_TYPES = {
  glob: "web*",
  list: "web1,web2",
  compound: "G@os:Debian and not db*",
  grain: "os:Debian",
  pcre: "web[0-9]+",
  grain_pcre: "os:(Debian|Ubuntu)",
  pillar: "role:web",
  pillar_pcre: "role:(web|db)",
  ipcidr: "10.0.0.0/24",
  nodegroup: "webservers",
};
const COMMON = [
  "test.ping",
  "state.apply",
  "cmd.run",
  "grains.items",
  "pkg.list_upgrades",
  "service.status",
  "disk.usage",
];

/** Of a job that is run again, the master has the values, so only the fields that were edited are sent. */
function asCommand({ again, tgt, tgt_type, fun, args }) {
  return { again, tgt: tgt?.trim(), tgt_type, fun: fun?.trim(), words: args === undefined ? undefined : words(args) };
}

function valuesView(title, rows) {
  const row = ({ name, kind, json }, place) =>
    h("div.entry", {}, h("span.name", {}, name ?? place + 1), valueView(json), h("span.dim", {}, kind));
  return rows.length > 0 && [h("h2", {}, title), h(`div.tree.parsed.${title.toLowerCase()}`, {}, inParts(rows, row))];
}

function targetsView({ minions, away, missing }, seesAll) {
  const absent = new Set(away);
  const chip = (id) => h(`span.chip.dot.${absent.has(id) ? "idle" : "good"}`, { title: absent.has(id) && "Away" }, id);
  const ordered = [...away, ...minions.filter((id) => !absent.has(id))];
  return [
    h(
      "h2",
      {},
      plural(minions.length, "target"),
      away.length > 0 && h("span.tally.warn", {}, `${count(away.length)} not connected`),
    ),
    missing.length > 0 && h("p.warn", {}, `No accepted key: ${missing.join(", ")}`),
    !seesAll && h("p.dim", {}, "Only minions that your ACL covers are listed. A job that reaches others is refused."),
    h("div.chips", {}, inParts(ordered, chip, 120)),
  ];
}

export function runPage({ session, query, remember, signal }) {
  if (!session.clients.includes("local_async")) {
    return [
      heading("Run a job"),
      h(
        "div.card",
        {},
        empty("Running jobs is switched off", "List local_async in the master's netapi_enable_clients."),
      ),
    ];
  }
  const [alert, targets, button] = [
    alertBox(),
    h("div.card.padded.targets", { "aria-live": "polite" }),
    h("button.primary"),
  ];
  const field = (name, more) =>
    h("input.mono", { name, value: query[name], spellcheck: "false", autocomplete: "off", ...more });
  const target = field("tgt", { required: true, "data-start": true });
  const kind = h(
    "select",
    { name: "tgt_type" },
    Object.keys(TARGET_TYPES).map((each) => h("option", { selected: each === query.tgt_type }, each)),
  );
  const values = () => Object.fromEntries(new FormData(form));
  let stored = null; // What the fields held when they were filled from the job that is run again.
  let turn = 0;
  let previewed = null; // Only a command whose targets are on the screen can be sent.

  function forget() {
    turn += 1;
    previewed = null;
    button.textContent = "Preview";
    button.disabled = false;
    target.placeholder = TARGET_TYPES[kind.value] ?? "";
  }

  function edited() {
    const given = values();
    if (!stored) return given;
    const differs = (...names) => names.some((name) => given[name] !== stored[name]);
    const isEdited = (name) => (name.startsWith("tgt") ? differs("tgt", "tgt_type") : differs(name));
    return { again: query.again, ...Object.fromEntries(Object.entries(given).filter(([name]) => isEdited(name))) };
  }

  async function fillFromJob() {
    try {
      const job = await get(`master/run/${segment(query.again)}`);
      if (!(job.tgt_type in TARGET_TYPES)) kind.append(h("option", {}, job.tgt_type));
      const put = (fields) => Object.keys(values()).forEach((name) => (form.elements[name].value = fields[name]));
      put({ ...job, args: job.words.map(quoted).join(" ") });
      stored = values();
      // The address keeps no empty field, so `cleared` says that the arguments were deleted.
      put({ ...stored, ...(query.cleared && { args: "" }), ...query });
      forget();
      preview();
    } catch (error) {
      alert.textContent = error.message;
    }
  }

  async function preview() {
    if (signal.aborted) return;
    const [mine, given, changes] = [++turn, values(), edited()];
    remember({ ...changes, cleared: stored && changes.args === "" ? 1 : null });
    alert.textContent = "";
    if (!given.tgt.trim() || !given.fun.trim())
      return fill(targets, empty("No targets yet", "Give a target and a function to see whom the job would reach."));
    try {
      const command = asCommand(changes);
      const reached = await post("master/preview", command);
      if (mine !== turn) return;
      if (!reached.minions.length) return fill(targets, empty("No minion matches this target"));
      previewed = command;
      button.textContent = `Run on ${plural(reached.minions.length, "minion")}`;
      const parsed = [valuesView("Arguments", reached.arguments), valuesView("Options", reached.options)];
      fill(targets, parsed, targetsView(reached, session.may.see_all_minions));
    } catch (error) {
      if (mine === turn) fill(targets, empty("This job cannot be sent", error.message));
    }
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (!previewed) return preview();
    button.disabled = true;
    try {
      const { jid } = await post("master/run", previewed);
      if (!jid) throw new Error("No minion matches this target any more.");
      location.hash = link("job", { jid });
    } catch (error) {
      // Only a refusal proves that nothing went out. Otherwise it takes an edit to arm the button again.
      const isInDoubt = error.status === 0 || error.status >= 500;
      const jobs = h("a.id", { href: link("jobs", { user: session.user }) }, "Look in Jobs");
      fill(alert, error.message, isInDoubt && [" The job may have gone out. ", jobs, " before you send it again."]);
      button.disabled = isInDoubt;
    }
  }

  const previewSoon = debounced(250, preview);
  const oninput = () => (forget(), previewSoon());
  const form = h(
    "form.card.padded.command",
    { onsubmit, oninput },
    h("label.wide", {}, "Target", target),
    h("label", {}, "Match by", kind),
    h("label", {}, "Function", field("fun", { required: true, list: "common", placeholder: "state.apply" })),
    h("label.wide", {}, "Arguments", field("args", { placeholder: 'nginx test=True  or  "df -h"' })),
    h(
      "datalist",
      { id: "common" },
      COMMON.map((value) => h("option", { value })),
    ),
    h("div.actions", {}, button),
  );
  forget();
  if (query.again) fillFromJob();
  else preview();
  return [heading("Run a job", "Nothing is sent until you have seen its targets"), alert, form, targets];
}
