// One node: its facts, disks, certificates and commands.

import { call } from "./api.js";
import { badge, card, day, detail, h, link, moment, size, table, tiles, view } from "./dom.js";
import { labelsOf, stateOf } from "./fleet.js";

const mono = (text) => h("span.mono.detail", text);

function holds({ kind, format, label, table, error }) {
  const texts = {
    blank: "blank",
    signature: label ? `${format}, label "${label}"` : format,
    partitions: `partitions (${table})`,
    unreadable: `cannot be read: ${error}`,
  };
  return texts[kind] ?? "data of an unknown kind";
}

function factCards(facts) {
  const { virtualization, software } = facts;
  const programs = ["kubelet", "kubeadm", "containerd", "runc"].filter((name) => software[name]);
  const others = [
    ["Host name", facts.hostname],
    ["Kernel", `${facts.kernel} (${facts.architecture})`],
    ["Programs", [`agent ${facts.agentVersion}`, ...programs.map((name) => `${name} ${software[name]}`)].join(" · ")],
    ["Virtualization", `${virtualization.verdict}: ${virtualization.reason}`],
    ...facts.nics.map((nic) => [`NIC ${nic.name}`, mono([nic.up ? "up" : "down", nic.mac, ...nic.addresses].join("  "))]),
  ];
  const disks = facts.disks.map((disk) => [mono(disk.device), size(disk.sizeBytes), disk.serial, holds(disk.content), mono(disk.usedBy.join(", "))]);
  const certificates = facts.certificates.map((own) => [mono(own.path), day(own.notBefore), day(own.notAfter)]);
  return [
    card("Facts", table(["Fact", "Value"], others)),
    card("Disks", table(["Device", "Size", "Serial", "Holds", "Used by"], disks, facts.disksError ?? "It has no disks.")),
    card("Certificates", table(["File", "From", "Until"], certificates, "It has none of Kubernetes's.")),
  ];
}

function runRow({ id, user, createdAt, state, exitCode, stdout, stderr, error }) {
  const text = [error ?? (exitCode === null ? "" : `exit status ${exitCode}`), stdout + stderr].join("\n");
  return [moment(createdAt), mono(id), user, badge(state), detail(text, id)];
}

function draw({ node, runs }) {
  const { facts } = node;
  const steps = node.steps.map((step) => [step.name, badge(step.state), detail(step.detail, step.name)]);
  return [
    h("header", h("h1", node.name), badge(stateOf(node)), h("span.mono.dim", labelsOf(node))),
    tiles([
      ["Cluster", node.cluster ? [link("clusters", node.cluster), ` · ${node.pool}`] : "none"],
      ["System", node.os],
      ["Size", `${node.cpus} CPU · ${size(node.memoryBytes)}`],
      ["Enrolled", day(node.enrolledAt)],
    ]),
    node.drift.length > 0 && card("Changed by hand", table(["What", "Difference"], node.drift.map((own) => [own.name, own.message]))),
    ...(facts ? factCards(facts) : []),
    runs && card("Runs", table(["Time", "Id", "User", "State", "Output"], runs.map(runRow), "Nothing has been run on it.")),
    card("Assigned commands", table(["Command", "State", "Output"], steps, "It has no assignment.")),
  ];
}

export function nodePage(name, user) {
  const body = view(draw);
  return {
    elements: [body],
    // Each look has the agent gather its facts anew.
    interval: 15000,
    async refresh() {
      const [node, listed] = await Promise.all([call("node-show", { node: name }), user.role !== "viewer" && call("run-list", { node: name })]);
      if (node.facts) delete node.facts.clock;
      body.show({ node, runs: listed.runs });
    },
  };
}
