// Which timelines a cluster has, and the stored events of each. There is one for each revision and for each operation.

import { call } from "./api.js";
import { address, card, h, set, spellTime, view } from "./dom.js";
import { mostUrgent } from "./status.js";
import { drawTimeline, timeOf } from "./timeline.js";

/** Of 1000 stored events each. The next look goes on from there. */
const PARTS_AT_ONCE = 10;
/** An `apply` that has no event within so many milliseconds has changed only add-ons. */
const APPLIED_WITHIN = 60000;

/** An operation's last event is made just after its end is stored. */
const LAST_EVENT_WITHIN = 3000;

export const timelineOfRevision = (number) => `revision-${number}`;

/** Newest first. A revision's lasts until the cluster is seen to work, or the next is applied. */
function listOf(revisions, operations) {
  const applied = revisions.filter(({ at }) => at).map(({ revision, author, at }, index, all) => (
    { id: timelineOfRevision(revision), title: `Revision ${revision}, by ${author}`, began: at, ended: all[index + 1]?.at, isRevision: true }
  ));
  const ordered = operations.map(({ id, kind, subject, began, ended }) => ({ id, title: `${kind} of ${subject}`, began, ended }));
  return [...applied, ...ordered].toSorted((a, b) => Date.parse(b.began) - Date.parse(a.began));
}

/** Reads on from where it last ended, until it has the timeline's last event. */
function reader(cluster, id) {
  const log = { id, events: [], isWhole: false };
  let [after, isApplied] = [undefined, false];
  function take(event, { began, ended, isRevision }) {
    isApplied ||= event.kind === "applied";
    const isPast = ended && timeOf(event) > Date.parse(ended) + (isRevision ? 0 : LAST_EVENT_WITHIN);
    const isDone = !event.node && (event.kind === "settled" || (event.kind === "phase" && event.message === "Ready"));
    const isOver = isRevision && (isApplied ? isDone : timeOf(event) > Date.parse(began) + APPLIED_WITHIN);
    log.isWhole ||= isPast || isOver;
    if (!log.isWhole && event.node && (isApplied || !isRevision)) log.events.push(event);
  }
  log.readOn = async (timeline) => {
    for (let [parts, more] = [0, true]; more && !log.isWhole && parts < PARTS_AT_ONCE; parts++) {
      const part = await call("events-since", { cluster, time: timeline.began, after });
      ({ after, more } = part);
      part.events.forEach((event) => take(event, timeline));
    }
  };
  return log;
}

/** It shows the one that is `chosen`, or else follows the newest. */
export function timelines(cluster, chosen) {
  const picker = view(({ all, id }) => {
    const options = all.map((one) => set(h("option", `${one.title} · ${spellTime(one.began)}`), { value: one.id }));
    const select = set(h("select", options), { value: id, ariaLabel: "Timeline" });
    select.onchange = () => (location.hash = address("clusters", cluster, "overview", select.value));
    return h("h2.with-picker", "Timeline", select);
  });
  const lanes = view(drawTimeline);
  const element = set(card(null, picker, lanes), { hidden: true });
  let [revisions, listedFor, listedAt, log] = [[], null, 0, null];

  element.refresh = async (status) => {
    // A revision is stored just after the cluster's record, so one look may come too early.
    if (listedFor !== status.revision) [listedFor, listedAt] = [status.revision, Date.now()];
    if (Date.now() < listedAt + 3000) ({ revisions } = await call("history", { cluster }));
    const all = listOf(revisions, (await call("operation-list", { cluster })).operations);
    const timeline = all.find(({ id }) => id === chosen) ?? all[0];
    element.hidden = !timeline;
    if (!timeline) return;
    if (log?.id !== timeline.id) log = reader(cluster, timeline.id);
    await log.readOn(timeline);
    const isLive = !log.isWhole && !timeline.ended && ["Working", "Deleting"].includes(status.phase);
    picker.show({ all, id: timeline.id });
    lanes.show({ start: Date.parse(timeline.began), events: log.events, nodes: isLive ? mostUrgent(status.nodes) : [], now: isLive ? Date.now() : null });
  };
  return element;
}
