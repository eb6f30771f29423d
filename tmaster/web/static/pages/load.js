import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration } from "../format.js";
import { chart } from "../parts/chart.js";
import { alertBox, heading, tabs } from "../parts/controls.js";
import { keepCurrent } from "../parts/live.js";

const rate = (value) => `${count(value < 10 ? Number(value.toFixed(1)) : Math.round(value))}/s`;

const FIGURES = [
  { title: "Connected minions", read: (sample) => sample.connected, show: count, floor: 2 },
  { title: "Requests", read: (sample) => sample.requests, show: rate, floor: 1 },
  { title: "Mean time to answer", read: (sample) => sample.request_seconds * 1000, show: duration, floor: 10 },
  { title: "Jobs published", read: (sample) => sample.publishes, show: rate, floor: 1 },
  { title: "Returns", read: (sample) => sample.returns, show: rate, floor: 1 },
  { title: "Sign-ins", read: (sample) => sample.sign_ins, show: rate, floor: 1 },
  {
    title: "CPU of the main process",
    read: (sample) => sample.cpu * 100,
    show: (value) => `${Math.round(value)}%`,
    floor: 10,
  },
  {
    title: "Memory of the main process",
    read: (sample) => sample.resident_bytes / 2 ** 20,
    show: (value) => `${count(Math.round(value))} MiB`,
    floor: 100,
  },
  { title: "Mean reactor lag", read: (sample) => sample.lag_seconds * 1000, show: duration, floor: 10 },
];
const SPANS = [
  [300, "5 min"],
  [900, "15 min"],
  [3600, "1 hour"],
];

export function loadPage({ session, signal }) {
  const [alert, choice, charts] = [alertBox(), h("div"), FIGURES.map(chart)];
  let span = 900;

  function draw({ samples }) {
    const start = (samples.at(-1)?.time ?? 0) - span;
    for (const each of charts) each.draw(samples.filter((sample) => sample.time >= start));
    fill(
      choice,
      tabs(SPANS, span, (seconds) => ((span = seconds), draw({ samples }))),
    );
  }

  keepCurrent({ seconds: 5, signal, alert, load: () => get("master/load"), draw });
  const { id, version } = session.master;
  return [
    heading("Load", `${id} runs tmaster ${version}`, choice),
    alert,
    h(
      "div.charts",
      {},
      charts.map((each) => each.element),
    ),
  ];
}
