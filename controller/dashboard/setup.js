// A cluster's add-ons, and the buttons that install them.

import { call } from "./api.js";
import { badge, card, detail, h, set, table, view } from "./dom.js";

const BUSY = ["Waiting", "Installing", "Removing"];

export async function setupPage(named, user) {
  const { clusters, registered } = await call("cluster-list");
  const names = [...clusters, ...registered.map((own) => own.cluster)];
  const cluster = named ?? names[0];
  const mayAct = Boolean(cluster) && user.role !== "viewer";
  const refusal = set(h("p.banner"), { hidden: true, role: "alert" });
  /** What a check found of add-ons that Slipway has no record of. */
  let checked = [];

  function button(spec, text, route, disabled) {
    const element = set(h(spec, text), { disabled: disabled || !mayAct });
    element.onclick = async () => {
      element.disabled = refusal.hidden = true;
      try {
        const { addons } = await call(`admin/setup/${route}`, { cluster });
        checked = route === "check" ? addons : [];
        await refresh();
      } catch (error) {
        set(refusal, { hidden: false, textContent: error.message }).scrollIntoView({ block: "nearest" });
      }
      element.disabled = false;
    };
    return element;
  }

  const row = ({ name, description, version, state, message }) => [
    [h("b", name), h("div.dim", description)],
    h("span.mono", version),
    badge(state),
    detail(message, name),
    button("button", ["Failed", "Skipped"].includes(state) ? "Retry" : state === "Ready" ? "Reapply" : "Install", `${name}/run`, BUSY.includes(state)),
  ];
  const section = (title, addons) => addons.length > 0 && card(title, table(["Add-on", "Version", "State", "Detail", ""], addons.map(row)));
  const list = view((addons) => [
    section("Installed by Run All", addons.filter((own) => own.inAll)),
    section("On request", addons.filter((own) => !own.inAll)),
  ]);
  list.classList.add("setup");

  async function refresh() {
    const { addons } = await call("addon-list", { cluster });
    list.show(addons.map((own) => (own.state === "NotInstalled" && checked.find((other) => other.name === own.name && !other.since)) || own));
  }

  const picker = set(h("select", names.map((name) => h("option", name))), { value: cluster, ariaLabel: "Cluster" });
  picker.onchange = () => (location.hash = `#/setup/${picker.value}`);
  const actions = h("div.end", button("button", "Check", "check"), button("button.primary", "Run All", "run-all"));
  const header = h("header", h("h1", "Setup"), cluster ? picker : h("span.dim", "There is no cluster yet."), actions);
  return { elements: [header, refusal, list], interval: 1000, refresh };
}
