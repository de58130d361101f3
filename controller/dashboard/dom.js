// Builds elements. A string always becomes a text node, so nothing that a node reports can become markup.

const shown = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...shown(children));
  return element;
}

export const set = (element, properties) => Object.assign(element, properties);

export const address = (...path) => `#/${path.map(encodeURIComponent).join("/")}`;

export const linkTo = (text, ...path) => set(h("a", text), { href: address(...path) });

export const link = (page, name) => linkTo(name, page, name);

const TONES = {
  good: ["ready", "present", "online", "done", "unchanged", "succeeded", "usable", "open", "proven", "passed"],
  busy: ["working", "installing", "removing", "running", "deleting", "creating", "enrolling", "opening", "proving"],
  warn: ["degraded", "paused", "skipped", "joined", "queued", "unapproved", "unanswered", "cancelled", "unproven"],
  bad: ["stuck", "frozen", "failed", "offline", "interrupted", "unsupported", "duplicate"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state.toLowerCase())) ?? "idle";

export function badge(state, tone = toneOf(state)) {
  const words = state.replace(/(?<=[a-z])(?=[A-Z])/g, " ").toLowerCase();
  return h(`span.badge.${tone}`, words[0].toUpperCase() + words.slice(1));
}

/** On a narrow screen each row is a block, and each cell has its column's name beside it. */
export function table(columns, rows, ifEmpty) {
  if (!rows.length) return h("p.empty", ifEmpty);
  const cell = (content, index) => {
    const element = h("td", shown([content]).length > 0 && h("div", content));
    element.dataset.column = columns[index];
    return element;
  };
  const head = h("thead", h("tr", columns.map((column) => h("th", column))));
  return h("table", head, h("tbody", rows.map((row) => h("tr", row.map(cell)))));
}

export const card = (title, ...children) => h("section.card", title && h("h2", title), children);

export const tiles = (pairs) => h("dl.tiles", pairs.map(([name, value]) => h("div.card", h("dt", name), h("dd", value ?? "–"))));

export const banner = (tone, ...children) => h(`p.banner.${tone}`, children);

/** A word of up to this length is never broken: half an address reads as another address. */
const WHOLE = 24;

export const mono = (text) => text && h("span.mono.detail", text.split(/(\s+)/).map((word) => (/\S/.test(word) && word.length <= WHOLE ? h("span.whole", word) : word)));

/** `key` keeps it open when its view is drawn again. */
export function folded(key, summary, ...children) {
  const element = h("details.detail", h("summary", summary), children);
  element.dataset.key = key;
  return element;
}

/** The first line, or the start of it, which opens to show the rest. */
export function detail(text, key) {
  // A line that ends in a colon says nothing without the next.
  const [first, ...rest] = (text ?? "").trimEnd().replace(/^(.*:)\n\s*/, "$1 ").split("\n");
  const isCut = first.length > 110;
  if (!rest.length && !isCut) return first && h("span.detail", first);
  return folded(key, isCut ? `${first.slice(0, 100)}…` : first, h("pre", isCut ? text : rest.join("\n")));
}

export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** step).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

export function duration(milliseconds) {
  const seconds = Math.round(Math.max(milliseconds, 0) / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** In whole minutes, so that a view of it is not drawn again each second. */
export function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60000);
  return time && (minutes < 2 ? "just now" : `${duration(minutes * 60000)} ago`);
}

export const day = (time) => time?.slice(0, 10);

export const spellTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const moment = (time) => time && set(h("time", spellTime(time)), { dateTime: time });

/** A place that is drawn again only when its data has changed. It keeps what the reader has opened, and the focus. */
export function view(draw) {
  const element = h("div.stack");
  const focusable = () => [...element.querySelectorAll("a, button, summary, select")];
  const nameOf = (one) => `${one.closest("tr")?.firstChild.textContent} ${one.ariaLabel ?? one.textContent}`;
  let last;
  element.show = (data) => {
    const next = JSON.stringify(data);
    if (next === last) return;
    last = next;
    const open = new Set([...element.querySelectorAll("details[open]")].map((one) => one.dataset.key));
    const focused = element.contains(document.activeElement) && nameOf(document.activeElement);
    element.replaceChildren(...shown([draw(data)]));
    element.querySelectorAll("details").forEach((one) => (one.open = open.has(one.dataset.key)));
    if (focused) focusable().find((one) => nameOf(one) === focused)?.focus({ preventScroll: true });
  };
  return element;
}
