// Keeps a page current.

/** Loads now, and then every few seconds while the tab is in view. It draws only what changed, and only the answer
 * to the latest question. The result asks again at once. */
export function keepCurrent({ seconds, signal, alert, load, draw, gone }) {
  let latest = 0;
  let drawn = null;
  let timer;

  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const turn = ++latest;
    const [outcome] = await Promise.allSettled([load()]);
    if (turn !== latest || signal.aborted) return;
    timer = setTimeout(() => document.hidden || refresh(), seconds * 1000);
    const status = outcome.reason?.status;
    if (status === 404 && gone) {
      drawn = null;
      return gone();
    }
    alert.textContent = status === 0 ? "" : (outcome.reason?.message ?? ""); // The shell tells of an absent master.
    const text = JSON.stringify(outcome.value);
    if (outcome.status === "fulfilled" && text !== drawn) {
      drawn = text;
      draw(outcome.value);
    }
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  refresh();
  return () => {
    drawn = null;
    return refresh();
  };
}

/** Browsers allow six connections to a host, so a few forgotten tabs with a stream each would block the rest. */
export function whileInView(signal, start) {
  let viewing;
  function follow() {
    viewing?.abort();
    viewing = new AbortController();
    if (!document.hidden) start(AbortSignal.any([signal, viewing.signal]));
  }
  document.addEventListener("visibilitychange", follow, { signal });
  follow();
}
