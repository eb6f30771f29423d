// Shortcuts: "/" searches, "g" and a letter changes section, and "j" and "k" walk the rows.

const ROWS = "main tbody tr, main .rows > details > summary";

function step(direction) {
  const stops = [...document.querySelectorAll(ROWS)]
    .map((row) => (row.matches("summary") ? row : row.querySelector("a, input, button")))
    .filter(Boolean);
  const here = stops.findLastIndex((stop) => stop.closest("tr, details").contains(document.activeElement));
  stops[Math.min(Math.max(here + direction, 0), stops.length - 1)]?.focus();
}

export function installKeyboard() {
  let previous = "";
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    const wasGo = previous === "g";
    previous = "";
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (target.matches("input:not([type=checkbox]), select, textarea")) {
      const leavesSearch = target.type === "search" && (key === "ArrowDown" || key === "Enter");
      if (key !== "Escape" && !leavesSearch) return;
      if (leavesSearch) step(1);
      else document.querySelector("main")?.focus({ preventScroll: true });
    } else if (wasGo) {
      [...document.querySelectorAll("nav a")].find((each) => each.dataset.shortcut === key)?.click();
    } else if (key === "/") {
      document.querySelector("input[type=search]")?.focus();
    } else if (key === "j" || key === "k") {
      step(key === "j" ? 1 : -1);
    } else {
      previous = key;
      return;
    }
    event.preventDefault();
  });
}
