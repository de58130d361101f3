// Builds elements. A string always becomes a text node, so nothing that a node reports can become markup.

export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const set = (element, properties) => Object.assign(element, properties);

export const link = (page, name) => set(h("a", name), { href: `#/${page}/${encodeURIComponent(name)}` });

const TONES = {
  good: ["ready", "present", "online", "done", "unchanged", "succeeded", "usable"],
  busy: ["working", "installing", "removing", "running", "deleting"],
  warn: ["degraded", "paused", "skipped", "joined", "queued", "unapproved", "unanswered"],
  bad: ["stuck", "frozen", "failed", "offline", "interrupted", "unsupported", "twinned"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state.toLowerCase()));

export function badge(state) {
  const words = state.replace(/(?<=[a-z])(?=[A-Z])/g, " ").toLowerCase();
  return h(`span.badge.${toneOf(state) ?? "idle"}`, words[0].toUpperCase() + words.slice(1));
}

export function table(columns, rows, ifEmpty) {
  if (!rows.length) return h("p.empty", ifEmpty);
  const head = h("thead", h("tr", columns.map((column) => h("th", column))));
  return h("table", head, h("tbody", rows.map((row) => h("tr", row.map((cell) => h("td", cell))))));
}

export const card = (title, ...children) => h("section.card", title && h("h2", title), children);

export const tiles = (pairs) => h("dl.tiles", pairs.map(([name, value]) => h("div.card", h("dt", name), h("dd", value ?? "–"))));

/** The first line, or the start of it, which opens to show the rest. */
export function detail(text, key) {
  const [first, ...rest] = (text ?? "").trimEnd().split("\n");
  const isCut = first.length > 110;
  if (!rest.length && !isCut) return h("span.detail", first);
  const element = h("details.detail", h("summary", isCut ? `${first.slice(0, 70)}…` : first), h("pre", isCut ? text : rest.join("\n")));
  element.dataset.key = key;
  return element;
}

export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** step).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

export const day = (time) => time?.slice(0, 10);

export const moment = (time) =>
  set(h("time", new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" })), { dateTime: time });

/** A place that is drawn again only when its data has changed, and keeps open what the reader has opened. */
export function view(draw) {
  const element = h("div.stack");
  let shown;
  element.show = (data) => {
    const next = JSON.stringify(data);
    if (next === shown) return;
    shown = next;
    const open = new Set([...element.querySelectorAll("details[open]")].map((own) => own.dataset.key));
    element.replaceChildren(...[draw(data)].flat().filter(Boolean));
    element.querySelectorAll("details").forEach((own) => (own.open = open.has(own.dataset.key)));
  };
  return element;
}
