// A cluster's add-ons, and the buttons that install them.

import { button } from "./actions.js";
import { call } from "./api.js";
import { address, badge, card, detail, h, set, table, view } from "./dom.js";

const BUSY = ["Waiting", "Installing", "Removing"];

export async function setupPage(user, [named]) {
  const { clusters, registered } = await call("cluster-list");
  const names = [...clusters, ...registered.map((own) => own.cluster)];
  const cluster = named ?? names[0];
  const mayAct = Boolean(cluster) && user.operates;
  const order = (text, route, spec) => mayAct && button(text, () => call(`admin/setup/${route}`, { cluster }), spec);

  function action({ name, state, unwanted }) {
    const hasFailed = ["Failed", "Skipped"].includes(state);
    if (hasFailed && unwanted) return mayAct && button("Retry the removal", () => call("addon-remove", { cluster, addons: [name] }));
    return !BUSY.includes(state) && order(hasFailed ? "Retry" : state === "Ready" ? "Reapply" : "Install", `${name}/run`);
  }

  const row = (addon) => [
    [h("b", addon.name), h("div.dim", addon.description)],
    addon.version && h("span.mono", addon.version),
    badge(addon.state),
    detail(addon.message, addon.name),
    action(addon),
  ];
  const section = (title, addons) => addons.length > 0 && card(title, table(["Add-on", "Version", "State", "Detail", ""], addons.map(row)));
  const list = view((addons) => [
    section("Installed by Run All", addons.filter((own) => own.inAll)),
    section("On request", addons.filter((own) => !own.inAll)),
  ]);
  list.classList.add("setup");

  const picker = set(h("select", names.map((name) => h("option", name))), { value: cluster, ariaLabel: "Cluster" });
  picker.onchange = () => (location.hash = address("setup", picker.value));
  const actions = h("div.end", order("Check", "check"), order("Run All", "run-all", ".primary"));
  return {
    elements: [h("header", h("h1", "Setup"), cluster ? picker : h("span.dim", "There is no cluster yet."), actions), list],
    interval: 1000,
    refresh: async () => list.show((await call("addon-list", { cluster })).addons),
  };
}
