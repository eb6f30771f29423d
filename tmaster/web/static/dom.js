// Elements are built, never parsed, so whatever a minion sends stays text.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null);
}

/** `tag` may carry classes: "td.mono.dim". */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = build(document.createElement(name), attributes, children);
  element.classList.add(...classes);
  return element;
}

export function svg(name, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

/** Replaces the content. The focus stays on its element, or moves to a new one with the same `data-key`. */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  parent.replaceChildren(...present(children));
  const twin = () =>
    [...parent.querySelectorAll("[data-key]")].find((each) => each.dataset.key === focused.dataset.key);
  if (focused) (focused.isConnected ? focused : twin())?.focus({ preventScroll: true });
}

export function debounced(milliseconds, run) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(run, milliseconds);
  };
}

/** However many calls come, `run` runs once in each interval. */
export function throttled(milliseconds, run) {
  let timer = null;
  return () => {
    timer ??= setTimeout(() => {
      timer = null;
      run();
    }, milliseconds);
  };
}
