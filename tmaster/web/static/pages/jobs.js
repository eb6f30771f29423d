import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { commandLine, link, names } from "../format.js";
import { PAGE_SIZE, alertBox, empty, heading, oneOf, searchBox, table, tabs } from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";
import { statusBadge } from "../parts/plan.js";
import { jobsTable } from "../parts/record.js";

const SEARCHES = { fun: "function", tgt: "target", user: "user", minion: "minion", jid: "jid" };
const KINDS = [
  ["", "All"],
  ["1", "Failed"],
];

function runRow({ jid, fun, args, user, status, done, total }) {
  return h(
    "tr",
    {},
    h("td", {}, statusBadge(status)),
    h("td", {}, h("a.id", { href: link("job", { jid }), "data-key": `run ${jid}` }, names(fun))),
    h("td.mono.wraps", {}, commandLine(args, 40)),
    h("td", {}, `${done} of ${total}`),
    h("td", {}, names(user)),
  );
}

const containing = (text) => (text.trim() ? `*${text.trim()}*` : "");

export function jobsPage({ query, remember, signal }) {
  const view = Object.fromEntries([...Object.keys(SEARCHES), "before"].map((name) => [name, query[name] ?? ""]));
  view.failed = oneOf(query.failed, ["", "1"]);
  const [alert, kinds, list] = [alertBox(), h("div"), h("div")];

  function change(part) {
    remember(Object.assign(view, { before: "" }, part));
    refresh();
  }

  function draw({ jobs, next }) {
    const move = (label, before, disabled) =>
      h("button", { disabled, "data-key": label, onclick: () => (scrollTo(0, 0), change({ before })) }, label);
    fill(kinds, tabs(KINDS, view.failed, (failed) => change({ failed })));
    fill(
      list,
      jobs.length ? jobsTable(jobs) : empty("No jobs to show"),
      Boolean(next || view.before) &&
        h("footer.pager", {}, h("span"), move("Latest", "", !view.before), move("Older", next, !next)),
    );
  }

  const load = () =>
    get("master/record/jobs", {
      function: containing(view.fun),
      target: containing(view.tgt),
      jid: containing(view.jid),
      user: view.user.trim(),
      minion: view.minion,
      failed: view.failed && "true",
      before: view.before,
      limit: PAGE_SIZE,
    });
  const refresh = keepCurrent({ seconds: 3, signal, alert, load, draw });
  const open = h("div");
  const drawRuns = ({ runs }) => {
    const rows = runs.slice(-PAGE_SIZE).map(runRow);
    fill(open, rows.length > 0 && h("div.card.run", {}, table("runs", ["Open runs", "Function", "Arguments", "Done", "User"], rows)));
  };
  keepCurrent({ seconds: 3, signal, alert: alertBox(), load: () => get("master/runs"), draw: drawRuns });
  return [
    heading("Jobs", "The latest first", kinds),
    alert,
    open,
    h(
      "div.toolbar.several",
      {},
      Object.entries(SEARCHES).map(([name, what]) => searchBox(`Search by ${what}`, view[name], (text) => change({ [name]: text }))),
    ),
    h("div.card", {}, list),
  ];
}
