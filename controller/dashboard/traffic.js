// Pod traffic between nodes, as `slipway verify` finds it: each node's pod calls the next node's, around a ring.

import { button, field } from "./actions.js";
import { call } from "./api.js";
import { badge, banner, card, detail, h, link, spellTime, table, view } from "./dom.js";

const CHECKS = [["pod", "Pod on the next node"], ["service", "Service"], ["dns", "DNS"], ["endpoint", "API server"]];
/** The last result of each cluster, until the page is loaded again. */
const results = new Map();

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children.flat());
  return element;
}

const toneOfAll = (trials) => (trials.some((trial) => trial.error) ? "bad" : "good");

function ring(byNode) {
  const names = [...byNode.keys()];
  const radius = Math.max(110, names.length * 9);
  const angleOf = (name) => (2 * Math.PI * names.indexOf(name)) / names.length - Math.PI / 2;
  const at = (angle, distance) => [Math.cos(angle) * distance, Math.sin(angle) * distance];

  function arrow([from, trials]) {
    const calls = trials.filter((trial) => trial.peer && trial.peer !== from);
    if (!calls.length) return [];
    const gap = 15 / radius;
    const [begin, end] = [angleOf(from) + gap, angleOf(calls[0].peer) - gap];
    const sweep = (end - begin + 2 * Math.PI) % (2 * Math.PI);
    const words = `${from} to ${calls[0].peer}: ${calls.find((trial) => trial.error)?.error ?? "passed"}`;
    return svg(
      "g",
      { class: `arrow ${toneOfAll(calls)}` },
      svg("title", {}, words),
      svg("path", { class: "line", d: `M${at(begin, radius)} A${radius} ${radius} 0 ${Number(sweep > Math.PI)} 1 ${at(end, radius)}` }),
      svg("path", { d: "M0 3 L-5 -7 L5 -7 Z", transform: `translate(${at(end, radius)}) rotate(${(end * 180) / Math.PI})` }),
    );
  }

  function dot([name, trials]) {
    const angle = angleOf(name);
    const [[cx, cy], [x, y]] = [at(angle, radius), at(angle, radius + 20)];
    // Few names fit when they are level, and many only as spokes.
    const isLeft = x < -1;
    const spoke = names.length > 12 ? { transform: `rotate(${(angle * 180) / Math.PI + (isLeft ? 180 : 0)} ${x} ${y})` } : {};
    const anchor = isLeft ? "end" : Math.abs(x) < 1 && !spoke.transform ? "middle" : "start";
    const tone = toneOfAll(trials.filter((trial) => trial.check !== "pod"));
    return svg("g", { class: tone }, svg("circle", { cx, cy, r: 9 }), svg("text", { x, y, "text-anchor": anchor, ...spoke }, name));
  }

  const across = radius + 30 + 7.5 * Math.max(...names.map((name) => name.length));
  const up = names.length > 12 ? across : radius + 40;
  const frame = { class: "ring", viewBox: `${-across} ${-up} ${2 * across} ${2 * up}`, width: 2.6 * across, role: "img", "aria-label": "Pod traffic between nodes" };
  return svg("svg", frame, [...byNode].flatMap(arrow), [...byNode].map(dot));
}

function draw({ passed, trials, time }) {
  const byNode = Map.groupBy(trials.toSorted((a, b) => a.from.localeCompare(b.from)), (trial) => trial.from);
  const outcome = (own) => own.length > 0 && badge(toneOfAll(own) === "bad" ? "failed" : "passed");
  const row = ([name, own]) => [
    link("fleet", name),
    ...CHECKS.map(([check]) => outcome(own.filter((trial) => trial.check === check))),
    detail(own.filter((trial) => trial.error).map(({ check, to, error }) => `${check} ${to}: ${error}`).join("\n"), name),
  ];
  const verdict = trials.length ? `${trials.filter((trial) => !trial.error).length} of ${trials.length} checks passed` : "No node could be tried";
  return [
    banner(passed ? "good" : "bad", `${verdict}, on ${spellTime(time)}.`),
    trials.length > 0 && card(null, ring(byNode), table(["From a pod on", ...CHECKS.map(([, title]) => title), "Trouble"], [...byNode].map(row))),
  ];
}

export function trafficTab(user, cluster) {
  const result = view(draw);
  const image = field("image", "Image with busybox", { placeholder: "that of Kubernetes's own tests" });
  const waiting = h("span.dim");
  async function tryIt() {
    waiting.textContent = "Pods are starting, which can take a minute or two.";
    const verified = await call("verify", { cluster, image: image.control.value.trim() || undefined }).finally(() => waiting.replaceChildren());
    results.set(cluster, { ...verified, time: Date.now() });
    result.show(results.get(cluster));
  }
  if (results.has(cluster)) result.show(results.get(cluster));
  const about = h("p.dim", "A trial starts two small pods on each of up to 50 nodes, and removes them. Faults that the agents' own probes find are on the Overview.");
  const controls = user.operates ? h("div.controls", image, button("Try pod traffic", tryIt, ".primary"), waiting) : h("p", "Only an operator may start one.");
  return { elements: [card(null, h("div.padded.stack", about, controls)), result], interval: 3000 };
}
