// One node: its trouble, facts, disks, certificates, runs, logs and commands.

import { button, controls, field, valuesOf } from "./actions.js";
import { call, statusOf } from "./api.js";
import { badge, banner, card, day, detail, folded, h, link, moment, mono, set, size, spellTime, table, tiles, view } from "./dom.js";
import { labelsOf, stateOf } from "./fleet.js";
import { approveButton, labelButton, maintainButton, removeButton, runButton } from "./node-actions.js";
import { troublesOf } from "./status.js";

/** Each look at its facts has the agent gather them anew. */
const FACTS_EVERY = 15000;
const HALTED = ["failed", "interrupted", "unsupported"];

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

function runRow({ id, user, createdAt, command, state, exitCode, stdout, stderr, truncated, error }) {
  const ending = error?.split("\n")[0] ?? (exitCode === null ? "" : `exit status ${exitCode}`);
  const stream = (title, text) => text && [h("h3", title), h("pre", text)];
  const cut = truncated && banner("warn", stdout || stderr ? "The output is cut: only its end was kept." : "Its output is no longer kept.");
  const hasMore = stdout || stderr || truncated || error?.includes("\n");
  const output = [cut, stream("Standard output", stdout), stream("Standard error", stderr), error?.includes("\n") && stream("Error", error)];
  return [
    [moment(createdAt), h("div.dim", `${user} · ${id}`)],
    h("div.mono", detail(command, `command ${id}`)),
    badge(state),
    hasMore ? folded(id, `${ending || "output"}${truncated ? " (output cut)" : ""}`, output) : ending,
  ];
}

function troubles(node, status) {
  const seen = node.lastSeen ? `It was last seen on ${spellTime(node.lastSeen)}.` : "It has not been heard since the controller started.";
  const halted = node.steps.filter((step) => HALTED.includes(step.state)).map((step) => `${step.name} ${step.state}: ${step.detail ?? ""}`);
  return [
    !node.online && `Its agent is offline. ${seen} What is below is as it last reported.`,
    node.online && !node.answered && "Its agent did not answer just now. What is below may be out of date.",
    node.twinned && "Two machines hold its key, and neither is given work.\nhelp: stop the agent on the copy, and enrol that under its own name",
    node.sharesIdsWith && `It has the machine id or the product UUID of ${node.sharesIdsWith}.`,
    ...(status ? troublesOf(status) : halted),
  ].filter(Boolean);
}

function drawTop(user, { node, state, problems }) {
  const orders = [approveButton, labelButton, runButton, maintainButton, removeButton].map((make) => make(node));
  return [
    h("header", h("h1", node.name), badge(state), h("span.mono.dim.detail", labelsOf(node)), user.operates && h("div.end", orders)),
    problems.map((problem) => banner("bad", problem)),
    tiles([
      ["Cluster", node.cluster ? [link("clusters", node.cluster), ` · ${node.pool}`] : "none"],
      ["System", node.os],
      ["Size", `${node.cpus} CPU · ${size(node.memoryBytes)}`],
      ["Enrolled", day(node.enrolledAt)],
    ]),
  ];
}

function drawDetails({ facts, steps, drift }) {
  return [
    drift.length > 0 && card("Changed by hand", table(["What", "Difference"], drift.map((own) => [own.name, own.message]))),
    facts && factCards(facts),
    card("Assigned commands", table(["Command", "State", "Output"], steps.map((step) => [step.name, badge(step.state), detail(step.detail, step.name)]), "It has no assignment.")),
  ];
}

function logsCard(node) {
  const text = set(h("pre.log"), { hidden: true, tabIndex: 0 });
  async function read() {
    const { unit, lines } = valuesOf(form);
    const logged = await call("node-logs", { node, unit, lines: Number(lines) });
    set(text, { hidden: false, textContent: logged.lines.join("\n") || "It has logged nothing for that unit." }).scrollTop = text.scrollHeight;
  }
  const fields = [field("unit", "Unit", { value: "slipway-agent" }), field("lines", "Lines", { type: "number", min: 1, max: 1000, value: 100 })];
  const form = controls(fields, button("Read the log", read));
  return card("Logs", h("div.padded.stack", form, text));
}

export function nodePage(user, name) {
  const [top, details] = [view((data) => drawTop(user, data)), view(drawDetails)];
  const runs = view((all) => card("Runs", table(["When", "Command", "State", "Output"], all.map(runRow), "Nothing has been run on it.")));
  runs.classList.add("runs");
  let [shown, shownAt, shownFor] = [null, 0, null];
  return {
    elements: [top, user.operates && runs, user.operates && logsCard(name), details],
    interval: 2000,
    async refresh(isAfterOrder) {
      const statusIn = async (cluster) => cluster && (await statusOf(cluster)).nodes.find((one) => one.name === name);
      let status = await statusIn(shown?.cluster).catch(() => void (shownAt = 0));
      const gist = () => `${status?.phase} ${status?.online}`;
      if (isAfterOrder || Date.now() > shownAt + FACTS_EVERY || gist() !== shownFor) {
        shown = await call("node-show", { node: name });
        status = await statusIn(shown.cluster);
        [shownAt, shownFor] = [Date.now(), gist()];
      }
      const { facts, steps, drift, ...node } = shown;
      top.show({ node, state: stateOf(node, status), problems: troubles(shown, status) });
      details.show({ facts: facts && { ...facts, clock: null }, steps, drift });
      if (user.operates) runs.show((await call("run-list", { node: name })).runs);
    },
  };
}
