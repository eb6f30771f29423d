// Values as short text.

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const isMap = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

/** An integer past 2^53 keeps its digits, in browsers that tell them. */
export function parseJson(text) {
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
  return JSON.parse(text, /[ [-]\d{16}/.test(text) ? exact : undefined);
}

export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

export function oneLine(value, length = 160) {
  const text = asText(value);
  return text.slice(0, length).replace(/\s+/g, " ") + (text.length > length ? "…" : "");
}

export function bytes(amount) {
  return amount >= 2 ** 30 ? `${(amount / 2 ** 30).toFixed(1)} GiB` : `${Math.round(amount / 2 ** 20)} MiB`;
}

export function duration(milliseconds) {
  if (milliseconds >= 1000) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${milliseconds.toFixed(milliseconds > 0 && milliseconds < 10 ? 1 : 0)} ms`;
}

export const clock = (date) => date.toLocaleTimeString("en-GB");

export function moment(date) {
  if (!date) return "";
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday
    ? clock(date)
    : `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })}, ${clock(date)}`;
}

export function ago(time) {
  const seconds = Date.now() / 1000 - time;
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= size) ?? [];
  return size ? `${plural(Math.floor(seconds / size), unit)} ago` : "just now";
}

/** A jid is the time in UTC, unless its caller made it up. */
export function timeOfJob(jid) {
  const parts = /^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)\d{6}/.exec(jid)?.slice(1).map(Number);
  return parts ? new Date(Date.UTC(parts[0], parts[1] - 1, ...parts.slice(2))) : null;
}

// A part of a word: '...', "...", an escaped character, or plain text. What is left over is blanks, or unfinished.
const PART = /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^ \t\n'"\\]+)|(['"\\])|[ \t\n]+/gs;

/** Splits and unquotes as a POSIX shell does. Nothing is expanded, and `#`, `;` and `|` are plain characters. */
export function words(line) {
  const found = [null];
  for (const [, single, double, escaped, plain, unfinished] of line.matchAll(PART)) {
    if (unfinished) throw new Error(unfinished === "\\" ? "A \\ ends the line" : `A quote is not closed: ${unfinished}`);
    if (escaped === "\n") continue;
    const part = single ?? double?.replace(/\\([$`"\\])|\\\n/g, "$1") ?? escaped ?? plain;
    if (part === undefined) found.push(null);
    else found.push((found.pop() ?? "") + part);
  }
  return found.filter((word) => word !== null);
}

/** The reverse of `words`, for one word. */
export function quoted(word) {
  if (/^[\p{L}\p{N}_@%+=:,./-]+$/u.test(word)) return word;
  return /["$`\\]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

/** A job's arguments, for the eye only: "7" and 7 look alike. Each is cut by itself, so none hides another. */
export function commandLine(args, longest = Infinity) {
  const spelled = (value) =>
    isMap(value) && value.__kwarg__
      ? Object.entries(value)
          .filter(([name]) => name !== "__kwarg__")
          .map(([name, item]) => `${name}=${quoted(asText(item))}`)
      : [quoted(asText(value))];
  return Array.isArray(args) ? args.flatMap(spelled).map((word) => oneLine(word, longest)).join(" ") : asText(args ?? "");
}

export const names = (value) => (Array.isArray(value) ? value.map(asText).join(",") : asText(value ?? ""));

export function link(page, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== "" && value != null);
  return `#/${page}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}
