// One figure over time. Pointing at it, or the arrow keys, read out a sample.

import { fill, h, svg } from "../dom.js";
import { moment } from "../format.js";

const WIDTH = 1000;
const HEIGHT = 100;

function roundedUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((step) => step * magnitude).find((top) => top >= value);
}

/** `floor` is the least that the axis shows, so that noise does not look like load. */
export function chart({ title, read, show, floor, tone = "info" }) {
  const [figure, when, top, from, to] = [h("b"), h("small"), h("small.top"), h("small"), h("small")];
  const plot = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" });
  const cursor = svg("line", { class: "cursor", y1: 0, y2: HEIGHT });
  let samples = [];
  let chosen = null;
  let x = () => 0;

  function choose(index) {
    chosen = index === null || !samples.length ? null : Math.min(Math.max(index, 0), samples.length - 1);
    const sample = samples.at(chosen ?? -1);
    figure.textContent = sample ? show(read(sample)) : "–";
    when.textContent = chosen === null ? "" : moment(new Date(sample.time * 1000));
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, chosen === null ? -10 : x(sample));
  }

  function onpointermove(event) {
    const box = plot.getBoundingClientRect();
    choose(samples.findLastIndex((sample) => x(sample) <= ((event.clientX - box.left) / box.width) * WIDTH));
  }

  function onkeydown({ key }) {
    if (key === "ArrowLeft" || key === "ArrowRight")
      choose((chosen ?? samples.length - 1) + (key === "ArrowLeft" ? -1 : 1));
  }

  function draw(latest) {
    samples = latest;
    if (samples.length) {
      const [first, last] = [samples[0].time, samples.at(-1).time];
      const highest = roundedUp(Math.max(floor, ...samples.map(read)));
      x = (sample) => ((sample.time - first) / (last - first || 1)) * WIDTH;
      const points = samples.map(
        (sample) => `${x(sample).toFixed(1)},${(HEIGHT * (1 - read(sample) / highest)).toFixed(1)}`,
      );
      const grid = [0, 0.5, 1].map((part) => svg("line", { x1: 0, x2: WIDTH, y1: HEIGHT * part, y2: HEIGHT * part }));
      const area = svg("polygon", { points: `0,${HEIGHT} ${points.join(" ")} ${x(samples.at(-1))},${HEIGHT}` });
      fill(plot, grid, area, svg("polyline", { points: points.join(" ") }), cursor);
      top.textContent = show(highest);
      [from.textContent, to.textContent] = [first, last].map((time) => moment(new Date(time * 1000)));
    }
    choose(chosen);
  }

  const leave = () => choose(null);
  const element = h(
    `figure.card.chart.${tone}`,
    { tabindex: 0, onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
    h("figcaption", {}, h("span", {}, title), when),
    h("div.reading", {}, figure, top),
    plot,
    h("div.span", {}, from, to),
  );
  return { element, draw };
}
