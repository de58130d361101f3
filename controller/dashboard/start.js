// From an empty installation to a cluster: the join line, the nodes that arrive, and a manifest that fits them.

import { button, choice, controls, field, readLabels, valuesOf } from "./actions.js";
import { Refusal, allNodes, call } from "./api.js";
import { badge, banner, card, h, link, linkTo, mono, set, size, spellTime, table, view } from "./dom.js";
import { addressesOf, labelsOf, stateOf } from "./fleet.js";
import { editNew } from "./manifest.js";
import { approveButton, labelButton } from "./node-actions.js";

const MAX_NODES = 100;

function joinStep(user) {
  if (!user.operates) return h("p.empty", "Only an operator may make a join line.");
  const made = h("div.stack");
  async function make() {
    const { role, labels, uses, requireApproval } = valuesOf(settings);
    const request = { labels: { role, ...readLabels(labels) }, uses: uses && Number(uses), requireApproval };
    const { join, agents, expires, uses: count } = await call("token-create", request);
    const how = `Run this on each machine, as root or as a user who has sudo. It enrols ${count} as role=${request.labels.role}, until ${spellTime(expires)}. Keep it secret.`;
    const copied = set(h("span.dim"), { role: "status" });
    const copy = button("Copy", () => navigator.clipboard.writeText(join).then(() => copied.replaceChildren("Copied.")));
    made.replaceChildren(h("p", how), h("pre.join", join), h("div.controls", copy, copied));
    if (!agents.length) made.append(banner("warn", "The controller has no slipway-agent to hand out, so each machine must have one."));
  }
  const fields = [
    choice("role", "Role", ["control-plane", "worker"]),
    field("labels", "More labels", { placeholder: "rack=r1" }),
    field("uses", "Machines", { type: "number", min: 1, value: 3 }),
    field("requireApproval", "I will approve each", { type: "checkbox" }),
  ];
  const settings = controls(fields, button("Make a join line", make, ".primary"));
  return h("div.padded.stack", settings, made);
}

function drawArrivals(user, { nodes, count }) {
  const row = (node) => [
    link("fleet", node.name),
    badge(stateOf(node)),
    mono(addressesOf(node)),
    node.cpus > 0 && `${node.cpus} CPU · ${size(node.memoryBytes)}`,
    mono(labelsOf(node)),
    user.operates && h("div.buttons", approveButton(node), labelButton(node)),
  ];
  return [
    table(["Node", "Agent", "Addresses", "Size", "Labels", ""], nodes.map(row), "No node is free. Each appears here as it joins."),
    count > nodes.length && h("p.empty", `And ${count - nodes.length} more; see the fleet.`),
  ];
}

function clusterStep() {
  const preview = view(({ manifest, refusal }) =>
    manifest ? [h("pre.plan", manifest), h("div.buttons", button("Plan it", () => editNew(manifest), ".primary"))] : banner("idle", refusal),
  );
  const settings = controls([
    field("name", "Name", { placeholder: "cluster-1" }),
    field("kubernetesVersion", "Kubernetes", { placeholder: "what fits the nodes" }),
    field("vip", "For several control planes: a free address", { placeholder: "on their subnet" }),
    field("endpoint", "Or your load balancer", { placeholder: "api.example.org" }),
  ]);
  let asked = 0;
  async function refresh() {
    const own = ++asked;
    const written = await call("example", valuesOf(settings)).catch((error) => {
      if (error instanceof Refusal && [400, 409].includes(error.code)) return { refusal: error.message };
      throw error;
    });
    if (own === asked) preview.show(written);
  }
  // The page's own next look says so if this one fails.
  settings.oninput = () => refresh().catch(() => {});
  return set(h("div.padded.stack", settings, preview), { refresh });
}

export function startPage(user) {
  const [arrivals, cluster] = [view((data) => drawArrivals(user, data)), clusterStep()];
  return {
    elements: [
      h("header", h("h1", "New cluster"), h("div.end", linkTo("Paste a manifest instead", "start", "manifest"))),
      card("1. Enrol machines", joinStep(user)),
      card("2. Free nodes", arrivals),
      card("3. Describe the cluster", cluster),
    ],
    interval: 2000,
    async refresh() {
      const free = (await allNodes()).filter((node) => !node.cluster && !node.made);
      arrivals.show({ nodes: free.toSorted((a, b) => a.approved - b.approved).slice(0, MAX_NODES), count: free.length });
      await cluster.refresh();
    },
  };
}
