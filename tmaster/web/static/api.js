// Calls to the master. The session is a cookie that scripts cannot read.

import { parseJson } from "./format.js";

const ROOT = new URL("..", import.meta.url);

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function address(path, query = {}) {
  const url = new URL(path, ROOT);
  for (const [name, value] of Object.entries(query)) {
    if (value !== "" && value != null) url.searchParams.set(name, value);
  }
  return url;
}

async function call(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch {
    response = null;
  }
  const body = await response?.text().then(parseJson).catch(() => null);
  // What the master did not write is a proxy's page, or a reply that broke off.
  const isAway = !response || (!body && (response.ok || response.status >= 500));
  dispatchEvent(new CustomEvent("reach", { detail: !isAway }));
  if (isAway) throw new ApiError(0, "The master does not answer.");
  if (response.ok) return body;
  // A 401 is an ended session, or a refusal by the ACL. The shell finds out which.
  if (response.status === 401 && !/\/(login|master\/session)$/.test(url.pathname)) dispatchEvent(new Event("refused"));
  throw new ApiError(response.status, body?.return ?? `The master answered ${response.status}.`);
}

/** For an id from the address. The browser would read an empty one, or dots, as another route. */
export const segment = (id) => (/^\.*$/.test(id) ? "%00" : encodeURIComponent(id));

export function get(path, query) {
  return call(address(path, query), { headers: { Accept: "application/json" } });
}

export function post(path, body = {}) {
  const headers = { Accept: "application/json", "Content-Type": "application/json" };
  return call(address(path), { method: "POST", headers, body: JSON.stringify(body) });
}

export async function wheel(fun, kwarg) {
  const { data } = (await post("", { client: "wheel", fun, kwarg })).return[0];
  if (!data.success) throw new ApiError(400, data.return);
  return data.return;
}

/** Follows the events whose tag starts with `tag`. Those before an `onOpen` were missed. */
export function listen(tag, signal, { onEvent, onOpen, onLost }) {
  if (signal.aborted) return;
  const source = new EventSource(address("events", { tag, verdicts: 1 }));
  source.onmessage = (message) => onEvent(parseJson(message.data));
  source.onopen = onOpen;
  source.onerror = () => {
    onLost();
    dispatchEvent(new Event("refused"));
    if (source.readyState !== EventSource.CLOSED) return;
    setTimeout(() => listen(tag, signal, { onEvent, onOpen, onLost }), 3000);
  };
  signal.addEventListener("abort", () => source.close());
}
