// Signs in, picks the page that the address names, and keeps it fresh.
//
// A page is a function that gives its elements, a `refresh`, and how many milliseconds to wait between two of those.

import { session, signIn, signOut } from "./api.js";
import { clusterPage, clustersPage } from "./clusters.js";
import { card, h } from "./dom.js";
import { eventsPage } from "./events.js";
import { fleetPage } from "./fleet.js";
import { nodePage } from "./node.js";
import { setupPage } from "./setup.js";

const PAGES = new Map([
  ["clusters", (name) => (name ? clusterPage(name) : clustersPage())],
  ["fleet", (name, user) => (name ? nodePage(name, user) : fleetPage())],
  ["setup", setupPage],
  ["events", eventsPage],
]);

const main = document.querySelector("main");
const [trouble, who, leave, theme] = ["trouble", "user", "sign-out", "theme"].map((id) => document.getElementById(id));
/** Rises with each navigation, which ends the loop of the page before. */
let visit = 0;

function tell(error) {
  trouble.hidden = !error;
  trouble.textContent = error?.message ?? "";
}

function showSignedOut(why) {
  [who.textContent, leave.hidden] = ["", true];
  tell(why);
  const how = h("p.empty", "Run ", h("code", "slipway dashboard"), " and open the link that it prints.");
  main.replaceChildren(h("header", h("h1", "Sign in")), card(null, how));
}

async function open(route, name) {
  const user = await session();
  who.replaceChildren(h("b", user.user), h("span.dim", ` · ${user.role}`));
  leave.hidden = false;
  leave.onclick = () => signOut(user.id).then(navigate, tell);
  return PAGES.get(route)(name && decodeURIComponent(name), user);
}

async function navigate() {
  const own = ++visit;
  let [, route, name] = location.hash.split("/");
  if (route === "sign-in") {
    history.replaceState(null, "", "#/clusters");
    return signIn(name).then(navigate, showSignedOut);
  }
  if (!PAGES.has(route)) [route, name] = ["clusters"];
  for (const item of document.querySelectorAll("nav a")) item.ariaCurrent = item.hash === `#/${route}` ? "page" : null;

  let page;
  while (own === visit) {
    try {
      if (!page) {
        page = await open(route, name);
        if (own !== visit) return;
        main.replaceChildren(...page.elements);
        await page.refresh();
      } else if (!document.hidden) {
        await page.refresh();
      }
      if (own === visit) tell(null);
    } catch (error) {
      if (own !== visit) return;
      if (error.code === 401) return showSignedOut();
      tell(error);
    }
    await new Promise((resolve) => setTimeout(resolve, page?.interval ?? 2000));
  }
}

const root = document.documentElement.dataset;
root.theme = localStorage.getItem("slipway-theme") ?? "";
theme.onclick = () => {
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("slipway-theme", (root.theme = isDark ? "light" : "dark"));
};
addEventListener("hashchange", navigate);
navigate();
