import { get, wheel } from "../api.js";
import { fill, h } from "../dom.js";
import { moment, plural } from "../format.js";
import {
  PAGE_SIZE,
  alertBox,
  confirmed,
  empty,
  heading,
  offsetIn,
  pager,
  searchBox,
  table,
  tabs,
  withinTotal,
} from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";

const FOLDERS = { pending: "minions_pre", accepted: "minions", rejected: "minions_rejected", denied: "minions_denied" };
const ACTIONS = [
  {
    name: "accept",
    label: "Accept",
    tone: "primary",
    from: ["pending", "rejected", "denied"],
    warning: "Compare each fingerprint with what “salt-call --local key.finger” prints on its minion.",
  },
  {
    name: "reject",
    label: "Reject",
    tone: "danger",
    from: ["pending", "accepted"],
    warning: "A rejected minion cannot sign in until its key is accepted or deleted.",
  },
  {
    name: "delete",
    label: "Delete",
    tone: "danger",
    from: Object.keys(FOLDERS),
    warning: "A minion that is still running will offer its key again.",
  },
];
const GOALS = { accept: "accepted", reject: "rejected", delete: "deleted" };

const capitalised = (word) => word[0].toUpperCase() + word.slice(1);

/** Returns the ids to which it was not done: a key only counts if it is still where, and what, it was when shown. */
async function perform(name, state, keys) {
  const ids = keys.map((key) => key.id);
  const now = await wheel("key.finger", { match: ids });
  const isAsShown = (key) => now[FOLDERS[state]]?.[key.id] === key.fingerprint;
  const fingerprints = Object.fromEntries(keys.map((key) => [key.id, key.fingerprint]));
  const kwarg = { match: { [FOLDERS[state]]: keys.filter(isAsShown).map((key) => key.id) }, fingerprints };
  if (name !== "delete" && state !== "pending") kwarg[`include_${state}`] = true;
  const after = await wheel(`key.${name}_dict`, kwarg);
  const isDone = (id) => (name === "delete" ? !after[FOLDERS[state]]?.includes(id) : after[FOLDERS[GOALS[name]]]?.includes(id));
  return keys.filter((key) => !isAsShown(key) || !isDone(key.id)).map((key) => key.id);
}

/** What happens to the other keys of its id. */
function sideEffect(name, { others }) {
  const replaced = others.filter((state) => state !== "denied");
  if (name === "accept" && replaced.length) return `This replaces its ${replaced.join(" and its ")} key.`;
  return name === "reject" && others.includes("accepted") && "This shuts out its accepted key too.";
}

export function keysPage({ session, query, remember, signal }) {
  const state = Object.hasOwn(FOLDERS, query.state) ? query.state : "pending";
  const view = { search: query.search ?? "", state, offset: offsetIn(query) };
  const [alert, failure, filters, bulk, list] = [alertBox(), alertBox(), h("div"), h("span.actions"), h("div")];
  const chosen = new Map(); // As they were when they were ticked.
  const hasWheel = session.clients.includes("wheel");
  const actions = () =>
    ACTIONS.filter((each) => hasWheel && session.may[`${each.name}_keys`] && each.from.includes(view.state));
  let shown = null;

  function change(part) {
    chosen.clear();
    remember(Object.assign(view, { offset: 0 }, part));
    refresh();
  }

  async function act({ name, label, tone, warning }, keys, state) {
    const listing = h(
      "ul.fingerprints",
      {},
      keys.map((key) =>
        h("li", {}, h("b", {}, key.id), h("code", {}, key.fingerprint), h("p.warn", {}, sideEffect(name, key))),
      ),
    );
    const note = h("p", {}, warning);
    if (!(await confirmed(`${label} ${plural(keys.length, "key")}?`, [note, listing], label, tone))) return;
    try {
      const left = await perform(name, state, keys);
      failure.textContent = left.length ? `Not ${GOALS[name]}, as the key has changed, moved or gone: ${left.join(", ")}` : "";
    } catch (error) {
      failure.textContent = error.message;
    }
    chosen.clear();
    await refresh();
  }

  function tick(label, keys) {
    function onchange({ target }) {
      for (const key of keys) target.checked ? chosen.set(key.id, key) : chosen.delete(key.id);
      draw(shown);
    }
    const checked = keys.every((key) => chosen.has(key.id));
    return (
      actions().length > 0 &&
      h("input", { type: "checkbox", checked, "aria-label": label, "data-key": label, onchange })
    );
  }

  function row(key, state) {
    const button = (action) => {
      const label = `${action.label} ${key.id}`;
      return h(
        "button.small",
        { "aria-label": label, "data-key": label, onclick: () => act(action, [key], state) },
        action.label,
      );
    };
    return h(
      "tr",
      {},
      h("td.tick", {}, tick(`Select ${key.id}`, [key])),
      h("td.id", {}, key.id, key.others.map((other) => h("small", {}, `also ${other}${other === "rejected" ? ", so refused" : ""}`))),
      h("td.fingerprint", {}, h("code", {}, key.fingerprint)),
      h("td.dim", {}, h("div", {}, moment(new Date(key.first_seen * 1000))), h("code", {}, key.address)),
      h("td.buttons", {}, actions().map(button)),
    );
  }

  function draw(page) {
    const { keys, total, counts, state } = (shown = page);
    if (view.offset && view.offset >= total) return change({ offset: withinTotal(view.offset, total) });
    const choices = Object.keys(FOLDERS).map((each) => [each, capitalised(each), counts[each]]);
    fill(
      filters,
      tabs(choices, state, (state) => change({ state })),
    );
    const forChosen = (action) =>
      h(
        `button.${action.tone}`,
        { onclick: () => act(action, [...chosen.values()], state) },
        `${action.label} ${chosen.size}`,
      );
    fill(bulk, chosen.size > 0 && actions().map(forChosen));
    const columns = [tick("Select all on this page", keys) || "", "Minion", "Fingerprint", "First seen", ""];
    const content = total
      ? table(
          "keys",
          columns,
          keys.map((key) => row(key, state)),
        )
      : empty(`No ${state} keys${view.search ? " match" : ""}`);
    fill(
      list,
      content,
      pager(view.offset, total, (offset) => change({ offset })),
    );
  }

  const load = async ({ state } = view) => ({ ...(await get("master/keys", { ...view, limit: PAGE_SIZE })), state });
  const refresh = keepCurrent({ seconds: 5, signal, alert, load, draw });
  const subtitle = hasWheel
    ? "Minions join the fleet when their key is accepted"
    : "To change keys here, list wheel in netapi_enable_clients";
  return [
    heading("Keys", subtitle, bulk),
    alert,
    failure,
    h(
      "div.toolbar",
      {},
      searchBox("Search by id or fingerprint", view.search, (search) => change({ search })),
      filters,
    ),
    h("div.card", {}, list),
  ];
}
