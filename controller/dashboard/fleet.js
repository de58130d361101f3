// Every enrolled node. Only the rows in sight are elements, so ten thousand scroll like ten.

import { callAll } from "./api.js";
import { badge, h, link, set, size, tiles, view } from "./dom.js";

/** The height of `.fleet .row`. */
const ROW = 40;
const COLUMNS = ["Node", "Agent", "Cluster", "Addresses", "System", "Size", "Labels"];

export const stateOf = (node) => (node.twinned ? "twinned" : !node.approved ? "unapproved" : node.online ? "online" : "offline");
export const labelsOf = (node) => Object.entries(node.labels).map(([key, value]) => `${key}=${value}`).join(" ");

function row(node) {
  const cell = (spec, text) => set(h(spec, text), { title: text });
  return h(
    "div.row",
    link("fleet", node.name),
    h("span", badge(stateOf(node))),
    node.cluster ? h("span", link("clusters", node.cluster), h("span.dim", ` ${node.pool}`)) : h("span.dim", "free"),
    cell("span.mono", node.addresses.map((address) => address.split("/")[0]).join(" ")),
    cell("span", node.os),
    h("span", `${node.cpus} CPU · ${size(node.memoryBytes)}`),
    cell("span.mono.dim", labelsOf(node)),
  );
}

export function fleetPage() {
  let [all, found] = [[], []];
  const search = set(h("input"), { type: "search", placeholder: "Search names, addresses, labels, states", ariaLabel: "Search" });
  const [count, rows] = [h("span.dim.count"), h("div")];
  const frame = set(h("div.window", rows), { tabIndex: 0 });
  const totals = view(tiles);

  let drawn;
  function draw() {
    const first = Math.max(0, Math.min(Math.floor(frame.scrollTop / ROW) - 10, found.length - 1));
    const shown = found.slice(first, first + Math.ceil(innerHeight / ROW) + 20);
    Object.assign(rows.style, { height: found.length ? `${found.length * ROW}px` : "", paddingTop: `${first * ROW}px` });
    const next = JSON.stringify([all.length, shown]);
    if (next === drawn) return;
    drawn = next;
    const none = h("p.empty", all.length ? "No node matches." : "No node is enrolled. See `slipway token create`.");
    rows.replaceChildren(...(shown.length ? shown.map(row) : [none]));
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    found = all.filter((node) => words.every((word) => node.text.includes(word)));
    count.textContent = `${found.length.toLocaleString()} of ${all.length.toLocaleString()}`;
    draw();
  }

  frame.onscroll = draw;
  search.oninput = () => {
    frame.scrollTop = 0;
    filter();
  };
  const head = h("div.row.head", COLUMNS.map((column) => h("span", column)));
  return {
    elements: [h("header", h("h1", "Fleet"), count, h("div.end", search)), totals, h("section.card.fleet", head, frame)],
    interval: 5000,
    async refresh() {
      all = (await callAll("node-list")).nodes;
      for (const node of all) {
        const words = [node.name, stateOf(node), node.cluster ?? "free", node.pool, node.addresses, node.os, labelsOf(node)];
        node.text = words.join(" ").toLowerCase();
      }
      const number = (wanted) => all.filter(wanted).length.toLocaleString();
      totals.show([
        ["Online", number((node) => node.online)],
        ["Offline", number((node) => !node.online)],
        ["In a cluster", number((node) => node.cluster)],
        ["Awaiting approval", number((node) => !node.approved)],
      ]);
      filter();
    },
  };
}
