import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { commandLine, link, moment, names, oneLine, timeOfJob } from "../format.js";
import { PAGE_SIZE, alertBox, empty, heading, searchBox, table } from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";
import { statusBadge } from "../parts/plan.js";

function row({ jid, fun, arg, tgt, user }) {
  return h(
    "tr",
    {},
    h("td.dim", {}, moment(timeOfJob(jid))),
    h("td", {}, h("a.id", { href: link("job", { jid }), "data-key": `job ${jid}` }, names(fun) || "unknown")),
    h("td.mono", {}, oneLine(commandLine(arg), 60)),
    h("td.mono", {}, oneLine(names(tgt), 60)),
    h("td", {}, names(user)),
    h("td.mono.dim", {}, jid),
  );
}

function runRow({ jid, fun, args, user, status, done, total }) {
  return h(
    "tr",
    {},
    h("td", {}, statusBadge(status)),
    h("td", {}, h("a.id", { href: link("job", { jid }), "data-key": `run ${jid}` }, names(fun))),
    h("td.mono", {}, oneLine(commandLine(args), 60)),
    h("td", {}, `${done} of ${total}`),
    h("td", {}, names(user)),
  );
}

const containing = (text) => (text.trim() ? `*${text.trim()}*` : "");

export function jobsPage({ query, remember, signal }) {
  const view = { fun: query.fun ?? "", tgt: query.tgt ?? "", before: query.before ?? "" };
  const [alert, list] = [alertBox(), h("div")];

  function change(part) {
    remember(Object.assign(view, { before: "" }, part));
    refresh();
  }

  function draw({ jobs, next }) {
    const move = (label, before, disabled) =>
      h("button", { disabled, "data-key": label, onclick: () => change({ before }) }, label);
    fill(
      list,
      jobs.length
        ? table("jobs", ["Started", "Function", "Arguments", "Target", "User", "Job"], jobs.map(row))
        : empty("No jobs to show"),
      Boolean(next || view.before) &&
        h("footer.pager", {}, h("span"), move("Latest", "", !view.before), move("Older", next, !next)),
    );
  }

  const load = () =>
    get("master/jobs", {
      function: containing(view.fun),
      target: containing(view.tgt),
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
    heading("Jobs", "From the job cache, the latest first"),
    alert,
    open,
    h(
      "div.toolbar",
      {},
      searchBox("Search by function", view.fun, (fun) => change({ fun })),
      searchBox("Search by target", view.tgt, (tgt) => change({ tgt })),
    ),
    h("div.card", {}, list),
  ];
}
