// The orders for one node.

import { ask, button, field, readLabels } from "./actions.js";
import { call } from "./api.js";
import { address, h } from "./dom.js";
import { labelsOf } from "./fleet.js";

const asking = (text, title, settings, spec) => button(text, () => ask(title, settings()), spec);

export function approveButton({ name, approved, publicKey }) {
  const settings = () => ({
    text: ["The machine printed its key as it joined. Approve it only if that was:", h("pre", publicKey)],
    verb: "Approve it",
    act: () => call("node-approve", { node: name, key: publicKey }),
  });
  return !approved && asking("Approve", `Approve ${name}`, settings, ".primary");
}

/** Only what was edited is sent, so that a label which somebody else has set meanwhile stays. */
export function labelButton(node) {
  function act({ labels }) {
    const wanted = readLabels(labels);
    const set = Object.fromEntries(Object.entries(wanted).filter(([key, value]) => node.labels[key] !== value));
    return call("node-label", { node: node.name, set, remove: Object.keys(node.labels).filter((key) => !Object.hasOwn(wanted, key)) });
  }
  return asking("Label", `The labels of ${node.name}`, () => ({
    text: "Pools select nodes by them. The label `role` decides who gets a new cluster's keys.",
    fields: [field("labels", "KEY=VALUE, with spaces or commas between", { value: labelsOf(node) })],
    verb: "Save",
    act,
  }));
}

export const runButton = ({ name }) =>
  asking("Run", `Run a script on ${name}`, () => ({
    fields: [field("command", "For /bin/sh, as root", { required: true, rows: 4 }, "textarea"), field("timeout", "Time limit", { value: "1m" })],
    verb: "Run it",
    act: ({ command, timeout }) => call("run", { nodes: [name], command, timeout, wait: false }),
  }));

export function maintainButton({ name, cluster }) {
  async function act({ command, reboot }) {
    await call("node-maintain", { cluster, nodes: [name], command, reboot: Boolean(reboot) });
    location.hash = address("clusters", cluster, "operations");
  }
  const settings = () => ({
    text: "In its turn, and within any maintenance window, its pods are evicted. It takes pods again once it is Ready.",
    fields: [field("command", "A script to run while it is drained", { rows: 3 }, "textarea"), field("reboot", "Then reboot it", { type: "checkbox", checked: true })],
    verb: "Drain and maintain",
    act,
  });
  return cluster && asking("Maintain", `Maintain ${name}`, settings);
}

export function removeButton({ name, cluster, made, online }) {
  async function act({ dead, volumes = "" }) {
    await call("node-remove", { node: name, dead, giveUpVolumes: volumes.split(/[\s,]+/).filter(Boolean) });
    location.hash = cluster ? address("clusters", cluster, "operations") : address("fleet");
  }
  const text = [
    cluster && `This takes it out of cluster ${cluster}: it is drained and reset, and keeps its volumes. `,
    cluster && !made && "The manifest still asks for it, so the cluster is Stuck until you apply that again with another node free, or with fewer replicas. ",
    made && "Its VM is DELETED, with all but its persistent disks. ",
    "Its credentials are revoked, and its name is freed.",
  ];
  const gone = "It is gone for good, so do not wait to drain and reset it. If it is the only control plane, all after the last snapshot is lost.";
  const fields = () => [!online && field("dead", gone, { type: "checkbox" }), field("volumes", "PersistentVolumes to give up, if a refusal names any")];
  return asking("Remove", `Remove ${name}`, () => ({ text, fields: cluster ? fields() : [], verb: "Remove it", typed: name, act }));
}
