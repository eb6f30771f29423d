// The shell: the session, the navigation, and which page the address names.

import { get, post } from "./api.js";
import { fill, h, svg } from "./dom.js";
import { link } from "./format.js";
import { installKeyboard } from "./keyboard.js";
import { eventsPage } from "./pages/events.js";
import { fleetPage } from "./pages/fleet.js";
import { healthPage } from "./pages/health.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { keysPage } from "./pages/keys.js";
import { loadPage } from "./pages/load.js";
import { loginPage } from "./pages/login.js";
import { minionPage } from "./pages/minion.js";
import { runPage } from "./pages/run.js";
import { confirmed } from "./parts/controls.js";

const SECTIONS = [
  { name: "health", title: "Health", page: healthPage, icon: "M12 20s-8-4.5-8-10.5a4.5 4.5 0 0 1 8-2.5 4.5 4.5 0 0 1 8 2.5c0 6-8 10.5-8 10.5" },
  { name: "fleet", title: "Fleet", page: fleetPage, icon: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01" },
  {
    name: "keys",
    title: "Keys",
    page: keysPage,
    needs: "see_keys",
    icon: "M12 16a4 4 0 1 1-8 0 4 4 0 0 1 8 0M11 13l9-9M16 8l3 3",
  },
  { name: "run", title: "Run", page: runPage, needs: "publish", icon: "m5 7 5 5-5 5M13 18h6" },
  { name: "jobs", title: "Jobs", page: jobsPage, icon: "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0M12 7v5l3 2" },
  { name: "events", title: "Events", page: eventsPage, icon: "M3 12h4l3-7 4 14 3-7h4" },
  { name: "load", title: "Load", page: loadPage, needs: "see_load", icon: "M5 20v-7M12 20V4M19 20V9" },
];
const DETAILS = new Map([
  ["minion", { name: "fleet", title: "Minion", page: minionPage }],
  ["job", { name: "jobs", title: "Job", page: jobPage }],
]);

const CHECK_SECONDS = 5;
const otherTabs = new BroadcastChannel("session");
const notice = h("p.alert.notice", { role: "alert" });
const scrolled = new Map(); // How far, by entry of the history.
let session = null;
let visit = new AbortController();
let entry = null;

const allowed = () => SECTIONS.filter((section) => !section.needs || session.may[section.needs]);

function navigation(current) {
  const item = ({ name, title, icon }) =>
    h(
      "a",
      { href: link(name), "aria-current": name === current && "page", "data-shortcut": name[0] },
      svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: icon })),
      h("span", {}, title),
      h("kbd", { "aria-hidden": "true" }, `g ${name[0]}`),
    );
  return h(
    "aside",
    {},
    h(
      "div.brand",
      {},
      h("img", { src: "icon.svg", alt: "" }),
      h("div", {}, h("b", {}, "tmaster"), h("small", {}, session.master.id)),
    ),
    h("nav", { "aria-label": "Sections" }, allowed().map(item)),
    h("div.account", {}, h("span", {}, session.user), h("button.quiet", { onclick: logOut }, "Log out")),
  );
}

async function logOut() {
  try {
    await post("logout");
  } catch (error) {
    if (error.status !== 401) return void confirmed("You are still logged in", h("p", {}, error.message), "Try again").then((again) => again && logOut());
  }
  otherTabs.postMessage("changed");
  showLogin("");
}

/** A page grows as its data arrives, so the old position is sought until it exists. */
function restoreScroll(main) {
  entry = history.state ?? Math.random();
  history.replaceState(entry, "");
  const top = scrolled.get(entry) ?? 0;
  const seek = new ResizeObserver(() => {
    scrollTo(0, top);
    if (scrollY >= top - 1) seek.disconnect();
  });
  scrollTo(0, 0);
  if (top) seek.observe(main);
  visit.signal.addEventListener("abort", () => seek.disconnect());
}

function leavePage() {
  scrolled.set(entry, scrollY);
  if (scrolled.size > 100) scrolled.delete(scrolled.keys().next().value);
  document.querySelector("dialog")?.close();
  visit.abort();
  visit = new AbortController();
}

function showPage() {
  if (!session) return;
  leavePage();
  const [, name, search] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  const section = DETAILS.get(name) ?? allowed().find((each) => each.name === name) ?? SECTIONS[0];
  const query = Object.fromEntries(new URLSearchParams(search));
  // A page keeps its filters in the address, so that reload, Back and a shared link all show the same.
  const remember = (state) => history.replaceState(history.state, "", link(name || section.name, state));
  const main = h("main", { tabindex: "-1" }, notice, section.page({ session, query, remember, signal: visit.signal }));
  document.title = `${section.title} · tmaster`;
  fill(document.body, navigation(section.name), main);
  restoreScroll(main);
  (main.querySelector("[data-start]") ?? main).focus({ preventScroll: true });
}

function showLogin(reason) {
  session = null;
  leavePage();
  document.title = "Log in · tmaster";
  fill(document.body, loginPage(reason, () => (otherTabs.postMessage("changed"), start())));
  document.querySelector("input").focus();
}

async function start() {
  try {
    session = await get("master/session");
  } catch (error) {
    return showLogin(error.status === 401 ? "" : error.message);
  }
  showPage();
}

/** Tabs share the cookie, so another one may have changed who is logged in. */
async function checkSession() {
  try {
    const current = await get("master/session");
    if (JSON.stringify(current) === JSON.stringify(session)) return;
    session = current;
    showPage();
  } catch (error) {
    if (session && error.status === 401) showLogin("Your session has ended.");
  }
}

history.scrollRestoration = "manual";
otherTabs.onmessage = checkSession;
setInterval(() => session && !document.hidden && checkSession(), CHECK_SECONDS * 1000);
document.addEventListener("visibilitychange", () => document.hidden || checkSession());
addEventListener("reach", ({ detail: isThere }) => {
  notice.textContent = isThere ? "" : "The master does not answer. What this page shows may be out of date.";
});
addEventListener("hashchange", showPage);
addEventListener("refused", checkSession);
installKeyboard();
start();
