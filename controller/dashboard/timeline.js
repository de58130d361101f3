// A lane for each node, made from the events since the cluster was last set in motion.

import { badge, card, detail, h, link, moment, set, toneOf } from "./dom.js";

const MAX_LANES = 200;
const timeOf = (event) => Date.parse(event.time);

/** At the last apply, or when the cluster last stopped being Ready. */
function beginning(events) {
  let [start, phase] = [events[0], null];
  for (const event of events.filter((own) => !own.node)) {
    if (event.kind === "applied" || (event.kind === "phase" && phase === "Ready")) start = event;
    phase = event.kind === "phase" ? event.message : event.kind === "applied" ? null : phase;
  }
  return start && timeOf(start);
}

/** An event ends the span since the one before it. */
function spans(node, events, start, now) {
  const all = [];
  let [from, waits] = [start, false];
  const add = (to, tone, name) => {
    all.push({ from, to, tone: waits ? "idle" : tone, name: waits ? "waiting" : name });
    [from, waits] = [to, false];
  };
  for (const event of events) {
    const [, name, state] = event.kind === "step" ? event.message.match(/^(.*): (\w+)$/s) : [];
    if (state) add(timeOf(event), state === "running" ? "good" : toneOf(state), state === "running" ? `before ${name}` : name);
    else if (event.kind === "turn") add(timeOf(event), "idle", "waiting");
    else if (event.kind === "phase") {
      add(timeOf(event), toneOf(event.message) === "bad" ? "bad" : "good", event.message === "Ready" ? "until Ready" : "");
      waits = event.message !== "Working";
    }
  }
  if (now && ["Working", "Waiting"].includes(node.phase)) {
    waits = node.phase === "Waiting";
    add(now, "busy", node.message.split("\n")[0]);
  }
  return all;
}

function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  return seconds < 120 ? `${seconds} s` : seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export function timeline({ nodes, events: all, now }) {
  const start = beginning(all);
  const events = Map.groupBy(all.filter((event) => event.node && timeOf(event) >= start), (event) => event.node);
  const end = Math.max(start + 1000, now ?? 0, ...[...events.values()].map((own) => timeOf(own.at(-1))));
  const part = (time) => `${(time / (end - start)) * 100}%`;
  const bar = ({ from, to, tone, name }) => {
    const element = set(h(`div.span.${tone}`, (to - from) / (end - start) > 0.06 && name), { title: `${name} ${duration(to - from)}` });
    Object.assign(element.style, { left: part(from - start), width: part(to - from) });
    return element;
  };
  const lane = (node) => {
    const track = h("div.track", start && spans(node, events.get(node.name) ?? [], start, now && end).map(bar));
    const state = h("div.now", badge(node.phase), !node.online && badge("offline"), detail(node.message, node.name));
    return h("div.lane", h("div", link("fleet", node.name), h("div.dim", node.pool)), h("div", track, state));
  };

  const urgency = (node) => ["Stuck", "Degraded", "Working", "Waiting", node.phase].indexOf(node.phase);
  const shown = nodes.length > MAX_LANES ? nodes.toSorted((a, b) => urgency(a) - urgency(b)).slice(0, MAX_LANES) : nodes;
  const marks = [0.25, 0.5, 0.75, 1].map((share) => h("span", duration((end - start) * share)));
  return card(
    "Rollout",
    start && h("div.lane", h("span.dim", moment(new Date(start).toISOString())), h("div.axis", h("span", "0"), marks)),
    shown.map(lane),
    shown.length < nodes.length && h("p.empty", `And ${nodes.length - shown.length} more; see the fleet.`),
  );
}
