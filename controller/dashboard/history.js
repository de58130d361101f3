// The revisions of a cluster's manifest. To roll back is to plan and apply an earlier one.

import { call } from "./api.js";
import { card, h, linkTo, moment, table, view } from "./dom.js";
import { timelineOfRevision } from "./timelines.js";

function spellChange({ field, old, new: next }) {
  const spell = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  if (old === null) return `+ ${field}: ${spell(next)}`;
  return next === null ? `- ${field}: ${spell(old)}` : `~ ${field}: ${spell(old)} -> ${spell(next)}`;
}

export function historyTab(user, cluster) {
  const row = ({ revision, author, at, changes, moreChanges }, index) => [
    at ? linkTo(`Revision ${revision}`, "clusters", cluster, "overview", timelineOfRevision(revision)) : `Revision ${revision}`,
    author,
    moment(at),
    changes.length > 0 && h("pre", changes.map(spellChange).join("\n"), moreChanges > 0 && `\nand ${moreChanges} more field(s)`),
    index === 0 ? h("span.dim", "current") : linkTo(user.operates ? "Roll back" : "View", "clusters", cluster, "manifest", revision),
  ];
  const list = view((revisions) => card(null, table(["Revision", "By", "Applied", "Changes", ""], revisions.map(row))));
  return {
    elements: [list],
    interval: 10000,
    refresh: async () => list.show((await call("history", { cluster })).revisions.reverse()),
  };
}
