import { get, listen, post, segment } from "../api.js";
import { fill, h, throttled } from "../dom.js";
import { commandLine, count, link, moment, names, oneLine, timeOfJob } from "../format.js";
import { PAGE_SIZE, alertBox, empty, heading, offsetIn, oneOf, pager, searchBox, tabs, withinTotal } from "../parts/controls.js";
import { whileInView } from "../parts/live.js";
import { planCard, steer } from "../parts/plan.js";
import { OUTCOMES, resultOf, resultRow } from "../parts/result.js";

const FEW = 3; // Up to so many minions, every result starts open.
const FIND_SECONDS = 10;
const KEPT_CHARACTERS = 64_000_000; // Of returns that arrive live. Later ones are fetched when they are opened.

function jobHeading(job, mayPublish, onCancel) {
  const fact = (label, value) => value && h("span", {}, `${label} `, h("b", {}, value));
  const target =
    oneLine(names(job.tgt), 80) + (job.tgt_type && job.tgt_type !== "glob" ? ` (${names(job.tgt_type)})` : "");
  const facts = [
    fact("on", target),
    fact("by", names(job.user)),
    fact("at", moment(timeOfJob(job.jid))),
    h("code", {}, job.jid),
    job.is_expired && h("span", {}, "Its arguments and returns have left the job cache."),
  ];
  const again = link("run", { again: job.jid });
  const isRepeatable = mayPublish && !job.is_expired && typeof job.fun === "string" && !/^(runner|wheel)\./.test(job.fun);
  const title = [names(job.fun), " ", h("span.dim", {}, commandLine(job.arg, 100))];
  const isOpen = !job.run && !job.is_expired && job.minions.some((minion) => !(minion in job.returns));
  return heading(
    title,
    h("span.facts", {}, facts),
    isOpen && h("button", { onclick: onCancel }, "Cancel job"),
    isRepeatable && !job.run && h("a.button", { href: again }, "Run again"),
  );
}

function progress(groups, total) {
  const part = (outcome) => {
    const element = h(`div.${OUTCOMES[outcome].tone}`);
    element.style.flexGrow = groups[outcome].length;
    return groups[outcome].length > 0 && element;
  };
  const text = `${count(total - groups.silent.length)} of ${count(total)} returned`;
  return [h("div.bar", {}, Object.keys(OUTCOMES).map(part)), h("span", {}, text)];
}

export function jobPage({ session, query, remember, signal }) {
  const jid = query.jid ?? "";
  const [alert, head, meter, filters, list] = [
    alertBox(),
    h("div"),
    h("div.progress", { role: "status" }),
    h("div"),
    h("div"),
  ];
  const [foot, plan, returns] = [h("div"), h("div"), h("div")];
  const view = { outcome: oneOf(query.outcome, ["all", ...Object.keys(OUTCOMES)]), search: query.search ?? "", offset: offsetIn(query) };
  const results = new Map();
  const rows = new WeakMap(); // By result, so that what is open stays open.
  const path = `master/jobs/${segment(jid)}`;
  let allowance = KEPT_CHARACTERS;
  let hasOpenedOne = false;
  let hasAsked = false;
  let finding;

  function rowOf(minion) {
    const result = results.get(minion);
    if (!rows.has(result)) {
      const isFirstFailure = result.outcome === "failed" && !hasOpenedOne;
      hasOpenedOne ||= isFirstFailure;
      const fetchWhole = async () => Object.values((await get(path, { minion })).returns)[0];
      rows.set(result, resultRow(minion, result, results.size <= FEW || isFirstFailure, fetchWhole));
    }
    return rows.get(result);
  }

  function draw() {
    const groups = Object.fromEntries(Object.keys(OUTCOMES).map((outcome) => [outcome, []]));
    for (const minion of [...results.keys()].sort()) groups[results.get(minion).outcome].push(minion);
    const found = (groups[view.outcome] ?? Object.values(groups).flat()).filter((minion) =>
      minion.toLowerCase().includes(view.search.trim().toLowerCase()),
    );
    const offset = withinTotal(view.offset, found.length);
    const choices = Object.entries(OUTCOMES).map(([outcome, { label }]) => [outcome, label, groups[outcome].length]);
    const page = found.slice(offset, offset + PAGE_SIZE).map(rowOf);
    const shown = list.querySelectorAll(":scope > .rows > details");
    fill(meter, progress(groups, results.size));
    fill(
      filters,
      tabs([["all", "All", results.size], ...choices], view.outcome, (outcome) => change({ outcome })),
    );
    // Rows that stay are left in place, or each new return would undo a reader's selection of text.
    const isSame = page.length > 0 && page.length === shown.length && page.every((row, place) => row === shown[place]);
    if (!isSame) fill(list, page.length ? h("div.rows", {}, page) : empty("No results to show"));
    fill(
      foot,
      pager(offset, found.length, (offset) => change({ offset })),
    );
  }

  function change(part) {
    remember({ jid, ...Object.assign(view, { offset: 0 }, part) });
    draw();
  }

  async function load() {
    hasAsked = true;
    try {
      const job = await get(path);
      for (const [minion, stored] of Object.entries(job.returns)) note(minion, stored);
      for (const minion of job.minions) note(minion, null);
      alert.textContent = "";
      fill(head, jobHeading(job, session.may.publish, () => steer(jid, "cancel", alert)));
      if (job.run && !plan.hasChildNodes()) fill(plan, planCard(jid, signal));
      returns.hidden = job.run === "orchestration";
      draw();
      clearTimeout(finding);
      if (!job.run && !job.is_expired) finding = setTimeout(find, 1000);
    } catch (error) {
      if (error.status !== 404) return void (alert.textContent = error.status ? error.message : "");
      returns.hidden = true;
      fill(head, heading("Job"), h("div.card", {}, empty("There is no such job", "It has expired, or your ACL hides it.")));
    }
  }

  /** Asks why those who owe a return are silent, for as long as one of them is at work. */
  async function find() {
    const owing = () => [...results].filter(([, { outcome }]) => outcome === "silent");
    if (signal.aborted || document.hidden || !owing().length) return;
    const { silent } = await post(`${path}/find`).catch(() => ({ silent: {} }));
    for (const [minion, { why }] of owing()) {
      const found = Object.hasOwn(silent, minion) ? silent[minion] : undefined;
      if (why !== found) results.set(minion, { outcome: "silent", why: found });
    }
    draw();
    clearTimeout(finding);
    if (Object.values(silent).includes("at_work")) finding = setTimeout(find, FIND_SECONDS * 1000);
  }

  function note(minion, stored) {
    const known = results.get(minion);
    if (!known || (stored && known.outcome === "silent")) results.set(minion, resultOf(stored));
  }

  function onEvent({ tag, data, verdict }) {
    const minion = tag.slice(`salt/job/${jid}/ret/`.length);
    if (minion.includes("/") || !("return" in data)) return;
    const text = JSON.stringify(data.return);
    const isKept = !text.includes("VALUE_TRIMMED") && (allowance -= text.length) > 0;
    note(minion, { verdict, retcode: data.retcode, return: isKept ? data.return : undefined });
    if (head.hasChildNodes()) drawSoon();
  }

  const drawSoon = throttled(200, draw);
  // The stream opens first, so that no return falls between it and the job cache.
  whileInView(signal, (viewing) =>
    listen(`salt/job/${jid}/ret/`, viewing, { onEvent, onOpen: load, onLost: () => hasAsked || load() }),
  );
  const search = searchBox("Search by minion", view.search, (search) => change({ search }));
  fill(returns, meter, h("div.toolbar", {}, search, filters), h("div.card", {}, list, foot));
  return [head, alert, plan, returns];
}
