// Signs in, picks the page that the address names, and keeps it fresh.
//
// A page is a function of the user, the rest of its path, and its query. It gives its elements, a `refresh`, and how many
// milliseconds to wait between two of those.

import { button } from "./actions.js";
import { session, signIn, signOut, whySignedOut } from "./api.js";
import { clusterPage } from "./cluster.js";
import { clustersPage } from "./clusters.js";
import { pageAsks, pageBegins, pageFails, pageIsFresh, watch } from "./connection.js";
import { banner, card, h } from "./dom.js";
import { eventsPage } from "./events.js";
import { fleetPage } from "./fleet.js";
import { keepDraftsFor, newManifestPage } from "./manifest.js";
import { nodePage } from "./node.js";
import { setupPage } from "./setup.js";
import { startPage } from "./start.js";

const PAGES = new Map([
  ["clusters", (user, path) => (path[0] ? clusterPage(user, path) : clustersPage())],
  ["fleet", (user, path, query) => (path[0] ? nodePage(user, path[0]) : fleetPage(user, query))],
  ["start", (user, path) => (path[0] ? newManifestPage(user) : startPage(user))],
  ["setup", setupPage],
  ["events", eventsPage],
]);

const main = document.querySelector("main");
const [who, leave, theme] = ["user", "sign-out", "theme"].map((id) => document.getElementById(id));
/** Rises with each navigation, which ends the loop of the page before. */
let visit = 0;
/** Whether that loop is to look again at once, and what ends its pause. */
let [isWoken, endPause] = [false, () => {}];

function wake() {
  isWoken = true;
  endPause();
}

function showSignedOut(why) {
  [who, leave].forEach((element) => element.replaceChildren());
  pageBegins();
  const how = h("p.empty", "Run ", h("code", "slipway dashboard"), " and open the link that it prints.");
  main.replaceChildren(h("div.stack", h("header", h("h1", "Sign in")), why && banner("warn", why), card(null, how)));
}

async function open(route, path, query) {
  const { id, user, role } = await session();
  keepDraftsFor(user);
  who.replaceChildren(h("b", user), h("span.dim", ` · ${role}`));
  leave.replaceChildren(button("Sign out", () => signOut(id).then(() => keepDraftsFor(null)).then(navigate), ".quiet"));
  const rights = { operates: ["operator", "admin"].includes(role), administers: role === "admin" };
  return PAGES.get(route)(rights, path.map(decodeURIComponent), new URLSearchParams(query));
}

async function navigate() {
  const own = ++visit;
  const [place, query] = location.hash.split("?");
  let [, route, ...path] = place.split("/");
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  if (route === "sign-in") {
    history.replaceState(null, "", "#/clusters");
    // A link that is spent takes nothing from a browser that is signed in.
    const refused = (error) => session().then(navigate, () => showSignedOut(error.message));
    return signIn(path[0]).then(navigate, refused);
  }
  if (!PAGES.has(route)) [route, path] = ["clusters", []];
  for (const item of document.querySelectorAll("aside nav a")) item.ariaCurrent = item.hash === `#/${route}` ? "page" : null;
  pageBegins();
  const loading = h("p.loading", "Loading…");
  main.replaceChildren(loading);

  let page;
  while (own === visit) {
    const began = Date.now();
    const isAfterOrder = isWoken;
    isWoken = false;
    try {
      if (!page || !document.hidden) {
        pageAsks();
        page ??= await open(route, path, query);
        if (own !== visit) return;
        await page.refresh?.(isAfterOrder);
        if (own !== visit) return;
        // Only now, so that no button moves from under the pointer as the rest arrives.
        if (loading.isConnected) {
          main.replaceChildren(...page.elements.filter(Boolean));
          // A link of the page before has taken the focus with it.
          if (document.activeElement === document.body) main.querySelector(".tabs [aria-current]")?.focus({ preventScroll: true });
        }
        pageIsFresh();
      }
    } catch (error) {
      if (own !== visit) return;
      if (error.code === 401) return showSignedOut(whySignedOut());
      loading.hidden = true;
      pageFails(error);
    }
    // A large cluster costs the controller a second for each look, and a page must not keep it busy.
    const pause = Math.max(page?.interval ?? 2000, Math.min(3 * (Date.now() - began), 10000));
    if (!isWoken) await new Promise((resolve) => setTimeout((endPause = resolve), pause));
  }
}

const root = document.documentElement.dataset;
root.theme = localStorage.getItem("slipway-theme") ?? "";
theme.onclick = () => {
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("slipway-theme", (root.theme = isDark ? "light" : "dark"));
};
addEventListener("hashchange", navigate);
addEventListener("changed", wake);
document.addEventListener("visibilitychange", wake);
navigate();
watch();
