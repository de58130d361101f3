// The clusters, and one cluster with its rollout.

import { call, callAll } from "./api.js";
import { badge, card, day, h, link, set, table, tiles, view } from "./dom.js";
import { timeline } from "./timeline.js";

const ready = ({ readyNodes, wantedNodes }) => (readyNodes > wantedNodes ? `${readyNodes}, ${wantedNodes} wanted` : `${readyNodes} of ${wantedNodes}`);

function drawList({ built, registered }) {
  const own = built.map((status) => [link("clusters", status.name), badge(status.phase), ready(status), status.kubernetesVersion, h("span.mono", status.endpoint)]);
  const others = registered.map((cluster) => [link("setup", cluster.cluster), badge("registered"), "–", "–", h("span.mono", cluster.server)]);
  return card(null, table(["Cluster", "Phase", "Nodes Ready", "Version", "Endpoint"], [...own, ...others], "There is no cluster. Make one with `slipway apply -f FILE`."));
}

export function clustersPage() {
  const list = view(drawList);
  return {
    elements: [h("header", h("h1", "Clusters")), list],
    interval: 2000,
    async refresh() {
      const { clusters, registered } = await call("cluster-list");
      const built = await Promise.all(clusters.map((cluster) => call("status", { cluster, brief: true })));
      list.show({ built: built.map((status) => ({ ...status, nodes: null })), registered });
    },
  };
}

function drawStatus(status) {
  const addons = set(link("setup", status.name), { textContent: "Add-ons" });
  return [
    h("header", h("h1", status.name), badge(status.phase), h("span.dim", status.activity), h("div.end", addons)),
    status.problem && h("p.banner", status.problem),
    ...status.conditions.map(({ node, type, cause, remedy }) => h("p.banner", `${node ?? status.name}: [${type}] ${cause}\nhelp: ${remedy}`)),
    tiles([
      ["Nodes Ready", ready(status)],
      ["Kubernetes", status.kubernetesVersion],
      ["Endpoint", status.endpoint],
      ["Last snapshot of etcd", day(status.lastSnapshot)],
      ["Last proven snapshot", day(status.lastProvenSnapshot)],
      ["CA expires", day(status.caExpires)],
    ]),
  ];
}

export function clusterPage(cluster) {
  const [top, rollout] = [view(drawStatus), view(timeline)];
  return {
    elements: [top, rollout],
    interval: 1000,
    async refresh() {
      const [{ nodes, ...status }, { events }] = await Promise.all([callAll("status", { cluster }), call("events", { cluster, limit: 1000 })]);
      top.show({ ...status, conditions: [...status.conditions, ...nodes.flatMap((node) => node.conditions)].slice(0, 20) });
      rollout.show({ nodes, events, now: ["Working", "Deleting"].includes(status.phase) ? Date.now() : null });
    },
  };
}
