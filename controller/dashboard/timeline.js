// Draws a timeline: a lane for each node, made from its events.

import { duration, h, link, set, toneOf } from "./dom.js";

const MAX_LANES = 200;
const KINDS = ["step", "turn", "stopped", "phase", "machine", "maintained", "left", "repair"];

export const timeOf = (event) => Date.parse(event.time);

/** An event ends the span since the one before it. `node` is set while the timeline goes on. */
function spans(events, start, node, now) {
  const all = [];
  let [from, waits, isRollingBack, repair] = [start, false, false, null];
  const add = (to, tone, name) => {
    if (waits) [tone, name] = ["idle", "waiting"];
    else if (isRollingBack && tone !== "bad") [tone, name] = ["rollback", `rollback: ${name}`];
    else if (repair) [tone, name] = ["warn", repair];
    all.push({ from, to, tone, name });
    [from, waits] = [to, false];
  };
  for (const event of events) {
    const [time, { kind, message }] = [timeOf(event), event];
    if (kind === "step") {
      const [, name, state] = message.match(/^(.*): (\w+)$/s) ?? ["", message, "done"];
      add(time, state === "running" ? "good" : toneOf(state), state === "running" ? `before ${name}` : name);
    } else if (kind === "turn") {
      [waits, isRollingBack] = [true, false];
      add(time);
    } else if (kind === "stopped") {
      waits = false;
      add(time, "bad", "its turn failed");
      isRollingBack = true;
    } else if (kind === "phase") {
      add(time, toneOf(message), `until ${message}`);
      waits = !isRollingBack || message !== "Waiting";
    } else if (kind === "repair") {
      waits = !repair;
      add(time);
      repair = message.startsWith("its repair has ended") ? null : message;
    } else {
      add(time, "good", message);
    }
  }
  if (["Working", "Waiting"].includes(node?.phase)) {
    waits = node.phase === "Waiting";
    add(now, "busy", node.message.split("\n")[0]);
  }
  return all;
}

export function drawTimeline({ start, events, nodes, now }) {
  const byNode = Map.groupBy(events.filter(({ kind }) => KINDS.includes(kind)), (event) => event.node);
  const live = new Map(nodes.map((node) => [node.name, node]));
  const names = [...new Set([...live.keys(), ...byNode.keys()])];
  if (!names.length) return h("p.empty", "No node has done anything for it, or its events are no longer kept.");
  const end = Math.max(start + 1000, now ?? 0, ...[...byNode.values()].map((own) => timeOf(own.at(-1))));
  const part = (time) => `${(time / (end - start)) * 100}%`;
  const bar = ({ from, to, tone, name }) => {
    const element = set(h(`div.span.${tone}`, (to - from) / (end - start) > 0.06 && name), { title: `${name}, ${duration(to - from)}` });
    Object.assign(element.style, { left: part(from - start), width: part(to - from) });
    return element;
  };
  const lane = (name) => {
    const own = byNode.get(name) ?? [];
    const hasRollback = own.findLast(({ kind }) => ["turn", "stopped"].includes(kind))?.kind === "stopped";
    const title = h("div", link("fleet", name), hasRollback && h("div.dim", "rollback"));
    return h("div.lane", title, h("div.track", spans(own, start, live.get(name), end).map(bar)));
  };
  const marks = [0, 0.25, 0.5, 0.75, 1].map((share) => h("span", duration((end - start) * share)));
  return h(
    "div.lanes",
    h("div.lane", h("span"), h("div.axis", marks)),
    names.slice(0, MAX_LANES).toSorted().map(lane),
    names.length > MAX_LANES && h("p.empty", `And ${names.length - MAX_LANES} more.`),
  );
}
