// One cluster: its heading, the orders that steer its rollout, and its tabs.

import { ask, button, choice, download, field } from "./actions.js";
import { call, statusOf } from "./api.js";
import { age, badge, h, linkTo, set, view } from "./dom.js";
import { historyTab } from "./history.js";
import { manifestTab } from "./manifest.js";
import { operationsTab } from "./operations.js";
import { snapshotsTab } from "./snapshots.js";
import { drawParts, drawSummary, mostUrgent, notesOf, problemsOf, spellReady } from "./status.js";
import { timelines } from "./timelines.js";
import { trafficTab } from "./traffic.js";

/** Each node is asked for that, so it is not done with every look. */
const DRIFT_EVERY = 60000;

/** A tab is like a page, and its `refresh` is given the cluster's status. */
const TABS = new Map([
  ["overview", ["Overview", overviewTab]],
  ["operations", ["Operations", operationsTab]],
  ["manifest", ["Manifest", manifestTab]],
  ["history", ["History", historyTab]],
  ["snapshots", ["Snapshots", snapshotsTab]],
  ["traffic", ["Traffic", trafficTab]],
]);

function overviewTab(user, cluster, chosen) {
  const [summary, parts, timeline] = [view(drawSummary), view(drawParts), timelines(cluster, chosen)];
  let [drift, driftAskedAt, driftAskedFor] = [[], 0, null];
  return {
    elements: [summary, timeline, parts],
    interval: 1000,
    async refresh(status) {
      const { nodes, machines, zones, endpoint, caExpires } = status;
      const gist = `${status.revision} ${status.phase}`;
      if (Date.now() > driftAskedAt + DRIFT_EVERY || driftAskedFor !== gist) {
        [driftAskedAt, driftAskedFor] = [Date.now(), gist];
        const found = ({ nodes, uncompared = [] }) => [
          ...uncompared.slice(0, 200).map((node) => ({ node, name: "not known", message: "Its agent has not said." })),
          ...nodes.flatMap((node) => node.drift.map((one) => ({ node: node.name, ...one }))).slice(0, 200),
        ];
        statusOf(cluster, { drift: true }).then(found, (error) => [{ name: "not known", message: error.message }]).then((all) => (drift = all));
      }
      summary.show({
        problems: problemsOf(status),
        notes: notesOf(status),
        ready: spellReady(status),
        wanted: status.kubernetesVersion,
        running: status.runningVersions,
        snapshot: age(status.lastSnapshot),
        proven: age(status.lastProvenSnapshot),
        endpoint,
        caExpires,
      });
      parts.show({ nodes: mostUrgent(nodes), count: nodes.length, machines, zones, drift });
      await timeline.refresh(status);
    },
  };
}

function askForKubeconfig(user, cluster) {
  const roles = [...(user.administers ? ["admin"] : []), "operator", "viewer"];
  ask(`A kubeconfig for ${cluster}`, {
    text: "It has your name, and cannot be revoked. It lasts at most 30 days.",
    fields: [choice("role", "Role", roles), field("ttl", "Good for", { value: "8h", required: true })],
    verb: "Download",
    act: async ({ role, ttl }) => download(`${cluster}.kubeconfig`, (await call("kubeconfig", { cluster, role, ttl })).kubeconfig),
  });
}

function askToRetry(cluster) {
  ask(`Retry ${cluster}`, {
    text: "Each step that has failed or was interrupted is run again, also a script, and a rollout or a maintenance that has stopped goes on.",
    verb: "Retry now",
    act: () => call("rollout-retry", { cluster }),
  });
}

export function clusterPage(user, [cluster, named, ...rest]) {
  const current = TABS.has(named) ? named : "overview";
  const tab = TABS.get(current)[1](user, cluster, ...rest);
  const order = (text, verb) => button(text, () => call(verb, { cluster }));
  const heading = view(({ phase, deleting, activity, paused, waits, isNew }) => {
    const orders = [
      phase === "Stuck" && button("Retry", () => askToRetry(cluster)),
      waits && order("Begin now", "rollout-now"),
      paused ? order("Resume", "rollout-resume") : !isNew && order("Pause", "rollout-pause"),
      button("Kubeconfig", () => askForKubeconfig(user, cluster)),
    ];
    const badges = [badge(phase), deleting && phase !== "Deleting" && badge("deleting")];
    return h("header", h("h1", cluster), badges, h("span.dim", activity), user.operates && h("div.end", orders));
  });
  const links = [...TABS].map(([name, [text]]) => set(linkTo(text, "clusters", cluster, name), { ariaCurrent: name === current ? "page" : null }));
  return {
    elements: [heading, set(h("nav.tabs", links, linkTo("Add-ons", "setup", cluster)), { ariaLabel: "Tabs" }), ...tab.elements],
    interval: tab.interval,
    async refresh() {
      const status = await statusOf(cluster);
      const { phase, deleting, activity, paused, windowOpens, revision, runningVersions } = status;
      // A pause holds rollouts and removals, and a cluster that is being built has neither.
      const isNew = revision === 1 && runningVersions.length === 0;
      heading.show({ phase, deleting, activity, paused, waits: Boolean(windowOpens), isNew });
      await tab.refresh?.(status);
    },
  };
}
