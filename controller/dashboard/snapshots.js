// A cluster's snapshots of etcd.

import { button } from "./actions.js";
import { call } from "./api.js";
import { age, badge, banner, card, h, moment, mono, size, table, view } from "./dom.js";

function draw({ snapshots, hasOlder, error }) {
  const row = (one) => [mono(one.id), moment(one.takenAt), one.age, one.reason, one.kubernetesVersion, size(one.sizeBytes), badge(one.proven ? "proven" : "unproven")];
  return [
    error && banner("bad", `The last try at a snapshot failed: ${error}`),
    card(
      null,
      table(["Snapshot", "Taken", "Age", "Reason", "Kubernetes", "Size", "Proof"], snapshots.map(row), "It has no snapshot."),
      hasOlder && h("p.empty", "`slipway etcd list` has the older ones."),
    ),
  ];
}

export function snapshotsTab(user, cluster) {
  const list = view(draw);
  const take = user.operates && button("Take a snapshot", () => call("etcd-snapshot", { cluster }), ".primary");
  const about = h("span.dim", "A snapshot is proven once a control plane has unpacked it on trial. `slipway etcd restore` restores one.");
  return {
    elements: [h("header", about, h("div.end", take)), list],
    interval: 3000,
    async refresh(status) {
      const { snapshots, next } = await call("etcd-list", { cluster });
      list.show({ snapshots: snapshots.reverse().map((one) => ({ ...one, age: age(one.takenAt) })), hasOlder: Boolean(next), error: status.snapshotError });
    },
  };
}
