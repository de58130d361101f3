// A cluster's operations, and cancelling one.

import { ask, button } from "./actions.js";
import { call } from "./api.js";
import { badge, card, detail, linkTo, moment, table, view } from "./dom.js";

function askToCancel({ id, kind, subject }) {
  ask(`Cancel the ${kind} of ${subject}`, {
    text: "What has not begun is given up. What has been done stays.",
    verb: "Cancel it",
    act: () => call("operation-cancel", { id }),
  });
}

export function operationsTab(user, cluster) {
  const row = (operation) => {
    const { id, kind, subject, author, began, phase, outcome, reason, evidence, cancellable } = operation;
    return [
      linkTo(`${kind} of ${subject}`, "clusters", cluster, "overview", id),
      author ?? "Slipway",
      moment(began),
      outcome ? badge(outcome) : badge(phase, "busy"),
      detail([reason, evidence].filter(Boolean).join("\n"), id),
      cancellable && user.operates && button("Cancel", () => askToCancel(operation)),
    ];
  };
  const none = "It has had no maintenance, removal, repair, restore or rotation. Its rollouts are under History.";
  const list = view((operations) => card(null, table(["Operation", "By", "Began", "State", "Detail", ""], operations.map(row), none)));
  return {
    elements: [list],
    interval: 2000,
    refresh: async () => list.show((await call("operation-list", { cluster })).operations.reverse()),
  };
}
