// The clusters, and what is wrong with the installation itself.

import { call, statusOf } from "./api.js";
import { badge, banner, card, detail, h, link, linkTo, mono, spellTime, table, view } from "./dom.js";
import { problemsOf, spellReady } from "./status.js";

function offsite(copies) {
  const none = "No copy of the keys and snapshots has left this machine";
  if (!copies) return banner("idle", `${none}, but for any backup of yours. See \`slipway offsite set\`.`);
  const { place, lastCopied, upToDate, leavesMachine, error } = copies;
  if (error) return banner("bad", `The last copy to ${place} has failed: ${error}`);
  if (!lastCopied) return banner("warn", `${none} for ${place} yet.`);
  if (!leavesMachine) return banner("warn", `${none}: ${place} is on the same filesystem.`);
  return banner("idle", `The copy in ${place} is from ${spellTime(lastCopied)}, and ${upToDate ? "is up to date" : "lacks later changes"}.`);
}

function draw({ built, listed }) {
  const { registered, diskShortage, legacyCredentials, awaitedNodes } = listed;
  const own = built.map(({ name, phase, ready, version, endpoint, problem }) => [link("clusters", name), badge(phase), ready, version, mono(endpoint), detail(problem, name)]);
  const others = registered.map((one) => [link("setup", one.cluster), badge("registered"), "", "", mono(one.server), ""]);
  const none = ["There is no cluster. ", linkTo("Enrol machines, and build one", "start"), "."];
  return [
    diskShortage && banner("bad", diskShortage),
    legacyCredentials.length > 0 && banner("warn", `These nodes hold old credentials: ${legacyCredentials.join(", ")}\nhelp: run \`slipway agent upgrade\``),
    awaitedNodes.length > 0 && banner("warn", `Only admin is admitted until most of these nodes have reported: ${awaitedNodes.join(", ")}`),
    card(null, table(["Cluster", "Phase", "Nodes Ready", "Version", "Endpoint", "Trouble"], [...own, ...others], none)),
    (built.length > 0 || listed.offsite) && offsite(listed.offsite),
  ];
}

export function clustersPage() {
  const list = view(draw);
  const gist = (status) => {
    const { name, phase, kubernetesVersion, endpoint } = status;
    return { name, phase, ready: spellReady(status), version: kubernetesVersion, endpoint, problem: problemsOf(status)[0] };
  };
  return {
    elements: [h("header", h("h1", "Clusters")), list],
    interval: 2000,
    async refresh() {
      const listed = await call("cluster-list");
      const built = [];
      for (const cluster of listed.clusters) built.push(gist(await statusOf(cluster)));
      list.show({ built, listed });
    },
  };
}
