// All that `slipway status` says of a cluster.

import { badge, banner, card, day, detail, h, link, mono, spellTime, table, tiles } from "./dom.js";

const [MAX_NODES, MAX_PROBLEMS] = [200, 20];
const URGENCY = ["Stuck", "Degraded", "Working", "Waiting"];

export const spellReady = ({ readyNodes, wantedNodes }) =>
  readyNodes > wantedNodes ? `${readyNodes}, ${wantedNodes} wanted` : `${readyNodes} of ${wantedNodes}`;

const spellCondition = ({ type, cause, remedy }) => `[${type}] ${cause}\nhelp: ${remedy}`;

/** What keeps one node from being well, each with its remedy. */
export function troublesOf({ phase, message, conditions }) {
  const isCondition = conditions.some(({ cause }) => message.includes(cause));
  return [...(phase === "Stuck" && !isCondition ? [message] : []), ...conditions.map(spellCondition)];
}

export function problemsOf(status) {
  const all = [
    status.problem,
    status.driverError,
    ...status.machines.map(({ name, problem }) => problem && `${name}: ${problem}`),
    ...status.conditions.map(spellCondition),
    ...status.nodes.flatMap((node) => troublesOf(node).map((trouble) => `${node.name}: ${trouble}`)),
    status.snapshotError && `The last try at a snapshot failed: ${status.snapshotError}`,
  ].filter(Boolean);
  return all.length > MAX_PROBLEMS ? [...all.slice(0, MAX_PROBLEMS), `And ${all.length - MAX_PROBLEMS} more; see the fleet.`] : all;
}

export function notesOf(status) {
  const { recurringMaintenance: recurring, nextMaintenance: due } = status;
  const offline = status.nodes.filter((node) => !node.online).length;
  return [
    offline > 0 && `${offline} agent(s) are offline.`,
    status.repair && `Repair: ${status.repair}`,
    status.calledOff,
    status.paused && "The rollout is paused.",
    status.windowOpens && `Turns wait for the maintenance window, which opens on ${spellTime(status.windowOpens)}.`,
    recurring && (due ? `Maintenance: ${recurring}. It is due on ${spellTime(due)}.` : `This maintenance came back with a backup, and must be ordered again: ${recurring}`),
    status.stoppedMachines && `Stopped until \`slipway machine start\`: ${status.stoppedMachines.join(", ")}.`,
  ].filter(Boolean);
}

export function drawSummary({ problems, notes, ready, wanted, running, endpoint, snapshot, proven, caExpires }) {
  const version = running.every((one) => one === wanted) ? wanted : `${running.join(" and ")}; ${wanted} wanted`;
  return [
    problems.map((problem) => banner("bad", problem)),
    notes.map((note) => banner("warn", note)),
    tiles([["Nodes Ready", ready], ["Kubernetes", version], ["Endpoint", endpoint || null], ["Last snapshot", snapshot], ["Last proven snapshot", proven], ["CA expires", day(caExpires)]]),
  ];
}

/** Of a large cluster, those that need a look. */
export function mostUrgent(nodes) {
  const urgency = (node) => [...URGENCY, node.phase].indexOf(node.phase) - (node.online ? 0 : 0.5);
  return nodes.length > MAX_NODES ? nodes.toSorted((a, b) => urgency(a) - urgency(b)).slice(0, MAX_NODES) : nodes;
}

export function drawParts({ nodes, count, machines, zones, drift }) {
  const nodeRow = (node) => [
    link("fleet", node.name),
    [node.pool, node.zone && h("span.dim", ` · ${node.zone}`)],
    mono(node.address),
    node.kubernetesVersion,
    day(node.certificatesExpire),
    h("div.badges", badge(node.phase), !node.online && badge("offline")),
    detail(node.message, node.name),
  ];
  const machineRow = ({ name, pool, vm, zone, phase, problem }) => [name, pool, mono(vm), zone, badge(phase, problem ? "bad" : undefined), detail(problem, name)];
  const zoneRow = (zone) => [zone.name, mono(zone.nodeCIDR), mono(zone.podCIDR), badge(zone.phase), detail(zone.failure ?? zone.proofs.join("\n"), zone.name)];
  return [
    machines.length > 0 && card("Machines that are not nodes", table(["Machine", "Pool", "VM", "Zone", "Phase", "Trouble"], machines.map(machineRow))),
    card(
      "Nodes",
      table(["Node", "Pool", "Address", "Version", "Certificates until", "Phase", "Detail"], nodes.map(nodeRow), "It has no node yet."),
      nodes.length < count && h("p.empty", `And ${count - nodes.length} more; see the fleet.`),
    ),
    zones.length > 0 && card("Zones", table(["Zone", "Nodes", "Pods", "Phase", "Detail"], zones.map(zoneRow))),
    drift.length > 0 && card("Changed by hand, and put back by the next apply", table(["Node", "What", "Difference"], drift.map(({ node, name, message }) => [node && link("fleet", node), name, detail(message, node + name)]))),
  ];
}
