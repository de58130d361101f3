// What has happened, newest first.

import { call } from "./api.js";
import { card, h, link, moment, set, table, view } from "./dom.js";

function row({ time, kind, message, cluster, node, user }) {
  const source = user ? h("b", user) : node ? link("fleet", node) : cluster;
  return [moment(time), source, h("span.dim", kind), h("span.detail", message)];
}

export function eventsPage() {
  let events = [];
  const count = h("span.dim.count");
  const search = set(h("input.search"), { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const list = view((shown) => card(null, table(["Time", "Source", "Kind", "Message"], shown.map(row), "There is no such event.")));
  search.oninput = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const text = ({ kind, message, cluster, node, user }) => [kind, message, cluster, node, user].join(" ").toLowerCase();
    const found = events.filter((event) => words.every((word) => text(event).includes(word)));
    count.textContent = `${found.length.toLocaleString()} of the last ${events.length.toLocaleString()}`;
    list.show(found);
  };
  return {
    elements: [h("header", h("h1", "Events"), count, h("div.end", search)), list],
    interval: 2000,
    async refresh() {
      events = (await call("events", { limit: 1000 })).events.reverse();
      search.oninput();
    },
  };
}
