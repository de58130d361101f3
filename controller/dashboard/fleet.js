// Every enrolled node, those in trouble first, a page at a time. The search and the page are in the address.

import { allNodes, call, statusOf } from "./api.js";
import { badge, card, detail, h, link, linkTo, mono, set, size, table, tiles, toneOf, view } from "./dom.js";
import { troublesOf } from "./status.js";

const PAGE = 100;
const COLUMNS = ["Node", "State", "Cluster", "Addresses", "System", "Labels"];

/** The worst that is true of it. `status` is what its cluster's status says of it. */
export function stateOf({ twinned, approved, online }, status) {
  if (twinned) return "duplicate";
  if (!approved) return "unapproved";
  if (!online) return "offline";
  return status?.phase.toLowerCase() ?? "online";
}

export const labelsOf = (node) => Object.entries(node.labels).map(([key, value]) => `${key}=${value}`).join(" ");
export const addressesOf = (node) => node.addresses.map((address) => address.split("/")[0]).join(" ");

const row = (node) => [
  link("fleet", node.name),
  [badge(node.state), node.trouble && h("div", detail(node.trouble, node.name))],
  node.cluster ? [link("clusters", node.cluster), h("div.dim", node.pool)] : h("span.dim", "free"),
  node.addresses.length > 0 && h("span.mono", addressesOf(node)),
  [node.os, node.cpus > 0 && h("div.dim", `${node.cpus} CPU · ${size(node.memoryBytes)}`)],
  mono(labelsOf(node)),
];

/** Each word must hold. One with `=` is a label that the node has, just as in `--label`. */
function matcher(search) {
  const tests = search.split(/[\s,]+/).filter(Boolean).map((word) => {
    const [, key, value] = word.match(/^([^=]*)=(.*)$/) ?? [];
    return key === undefined ? (node) => node.text.includes(word.toLowerCase()) : (node) => node.labels[key] === value;
  });
  return (node) => tests.every((test) => test(node));
}

async function survey() {
  const [nodes, { clusters }] = await Promise.all([allNodes(), call("cluster-list")]);
  const statuses = new Map();
  for (const cluster of clusters) (await statusOf(cluster)).nodes.forEach((node) => statuses.set(node.name, node));
  const urgency = ({ state }) => ["bad", "warn", toneOf(state)].indexOf(toneOf(state));
  const described = nodes.map((node) => {
    const status = statuses.get(node.name);
    const [state, trouble] = [stateOf(node, status), status && troublesOf(status)[0]];
    const words = [node.name, state, node.online && "online", node.cluster ?? "free", node.pool, node.addresses, node.os, labelsOf(node)];
    return { ...node, state, trouble, isTroubled: urgency({ state }) === 0 || state === "degraded", text: words.filter(Boolean).join(" ").toLowerCase() };
  });
  return described.toSorted((a, b) => urgency(a) - urgency(b));
}

export function fleetPage(user, query) {
  let [all, page] = [[], Math.max(0, parseInt(query.get("page")) || 0)];
  const search = set(h("input.search"), { type: "search", value: query.get("search") ?? "", placeholder: "Words, or labels: rack=r1,role=worker", ariaLabel: "Search" });
  const [count, totals] = [h("span.dim.count"), view(tiles)];
  const turn = (text, to, disabled) => set(h("button", text), { disabled, onclick: () => go(to) });
  const list = view(({ nodes, page, pages, isEmpty }) => [
    card(null, table(COLUMNS, nodes.map(row), isEmpty ? ["No node is enrolled. ", linkTo("Make a join line", "start"), "."] : "No node matches.")),
    pages > 1 && h("div.buttons", h("span.dim", `Page ${page + 1} of ${pages}`), turn("Previous", page - 1, page === 0), turn("Next", page + 1, page + 1 === pages)),
  ]);
  list.classList.add("fleet");

  function draw() {
    const found = all.filter(matcher(search.value));
    const pages = Math.max(1, Math.ceil(found.length / PAGE));
    page = Math.min(page, pages - 1);
    count.textContent = `${found.length.toLocaleString()} of ${all.length.toLocaleString()}`;
    list.show({ nodes: found.slice(page * PAGE, (page + 1) * PAGE), page, pages, isEmpty: !all.length });
  }

  function go(to) {
    page = to;
    history.replaceState(null, "", `#/fleet?${new URLSearchParams({ search: search.value, page })}`);
    draw();
    scrollTo(0, 0);
  }

  search.oninput = () => go(0);
  return {
    elements: [h("header", h("h1", "Fleet"), count, h("div.end", search)), totals, list],
    interval: 3000,
    async refresh() {
      all = await survey();
      const number = (wanted) => all.filter(wanted).length.toLocaleString();
      totals.show([
        ["In trouble", number((node) => node.isTroubled)],
        ["Offline", number((node) => !node.online)],
        ["In a cluster", number((node) => node.cluster)],
        ["Awaiting approval", number((node) => !node.approved)],
      ]);
      draw();
    },
  };
}
