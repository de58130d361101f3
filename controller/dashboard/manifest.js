// Editing a manifest, reading its plan, and applying just that plan.

import { ask, button, download, explain, field } from "./actions.js";
import { call } from "./api.js";
import { address, banner, card, h, linkTo, set } from "./dom.js";
import { editor } from "./editor.js";

/** Edits that are not applied, so that a look at another page loses none. They may hold secrets, and are not stored. */
const drafts = new Map();
const NEW = "new";
/** Whose they are, and the revision that each began from. */
let author = null;
const bases = new Map();

export function keepDraftsFor(user) {
  if (user !== author) drafts.clear();
  author = user;
}

addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

export function editNew(text) {
  function act() {
    drafts.set(NEW, text);
    location.hash = address("start", "manifest");
  }
  const warning = ["You have a new manifest that is not applied. ", linkTo("Go back to it", "start", "manifest"), ", or lose it."];
  if (drafts.has(NEW) && drafts.get(NEW) !== text) ask("Replace your manifest", { text: warning, verb: "Replace it", act });
  else act();
}

function workbench(user, key, stored) {
  const [outcome, givenUp] = [h("div.stack"), new Set()];
  /** Rises with each edit, after which the answer to an earlier request is of another text. */
  let edits = 0;
  const sheet = editor(drafts.get(key) ?? stored, () => {
    edits++;
    if (sheet.text() === stored) drafts.delete(key);
    else drafts.set(key, sheet.text());
    outcome.replaceChildren();
  });

  async function apply(request, { cluster, digest }) {
    const consenting = document.querySelector("dialog");
    const note = outcome.appendChild(h("p.dim", "Applying…"));
    await call("apply", { ...request, digest }).finally(() => note.remove());
    drafts.delete(key);
    // Whoever has gone on to something else meanwhile is left there.
    const isHere = outcome.isConnected && [...document.querySelectorAll("dialog")].every((dialog) => dialog === consenting);
    if (isHere) location.hash = address("clusters", cluster);
    else outcome.replaceChildren(banner("good", "It is applied."));
  }

  function applyButton(request, plan) {
    const { cluster, review } = plan;
    const consent = { text: list(review.destructive), verb: "Apply", typed: cluster, act: () => apply(request, plan) };
    const act = () => (review.destructive.length > 0 || plan.destroys ? ask(`Apply this plan to ${cluster}`, consent) : apply(request, plan));
    return button("Apply this plan", act, ".primary");
  }

  function volumeBox({ volume, givenUp: checked }) {
    const onchange = () => (checked ? givenUp.delete(volume) : givenUp.add(volume), makePlan());
    return field(volume, `Give up the PersistentVolume ${volume}`, { type: "checkbox", checked, onchange });
  }

  function drawPlan(request, plan) {
    const { lines, destructive } = plan.review;
    const mayApply = user.operates && !plan.empty && plan.volumes.every((loss) => loss.givenUp);
    return [
      destructive.length > 0 && h("section.card.destructive", h("h2", "What it formats, resets, deletes or undoes"), h("div.padded.stack", list(destructive), plan.volumes.map(volumeBox))),
      card("The plan", h("pre.plan", lines.join("\n"))),
      mayApply && h("div.buttons", applyButton(request, plan)),
    ].filter(Boolean);
  }

  async function makePlan() {
    const [request, own] = [{ manifest: sheet.text(), giveUpVolumes: [...givenUp] }, ++edits];
    outcome.replaceChildren(h("p.dim", "Planning…"));
    const { plan, error } = await call("plan", request).then((plan) => ({ plan }), (error) => ({ error }));
    if (own !== edits) return;
    const faults = error?.faults ?? [];
    sheet.mark(plan ? plan.review.warnings : faults, plan ? "warn" : "bad");
    outcome.replaceChildren(...(plan ? drawPlan(request, plan) : faults.length ? [] : [banner("bad", explain(error))]));
    outcome.firstChild?.scrollIntoView({ block: "nearest" });
  }

  const controls = h("div.controls", button("Plan", makePlan, ".primary"), button("Save as a file", () => download("cluster.yaml", sheet.text())));
  const [area, faults] = sheet.elements;
  return { elements: [area, controls, faults, outcome], makePlan };
}

const list = (lines) => h("ul", lines.map((line) => h("li", line)));

/** With `revision`, it begins with the plan of a rollback to that. */
export function manifestTab(user, cluster, revision) {
  const place = h("div.stack");
  const outdated = set(banner("warn", "Another manifest has been applied since this one was opened. Yours takes its changes back, as the plan shows."), { hidden: true });
  let opened;
  return {
    elements: [outdated, place],
    interval: 5000,
    async refresh() {
      if (opened) return void (outdated.hidden = Boolean(revision) || (await call("manifest", { cluster })).revision === opened);
      const applied = await call("manifest", { cluster, revision: revision && Number(revision), yaml: true });
      const key = `${cluster}/${revision ?? "current"}`;
      if (!drafts.has(key)) bases.set(key, applied.revision);
      opened = bases.get(key);
      outdated.hidden = opened === applied.revision;
      const bench = workbench(user, key, applied.manifest);
      const what = drafts.has(key) ? "Your edits, which are not applied." : `Revision ${opened}${revision ? ", to roll back to" : ""}.`;
      const discard = drafts.has(key) && button("Discard them", () => (drafts.delete(key), (opened = null)));
      place.replaceChildren(h("header", h("span.dim", `${what} Secrets stand as references to what the controller has.`), discard), ...bench.elements);
      if (revision) bench.makePlan();
    },
  };
}

export function newManifestPage(user) {
  const bench = workbench(user, NEW, "");
  if (drafts.has(NEW)) bench.makePlan();
  const about = h("span.dim", "Give files and secrets as `content`. Only the command line reads `fromFile`, and converts other formats.");
  return { elements: [h("header", h("h1", "A new cluster's manifest"), about), ...bench.elements] };
}
