// A text area with line numbers, in which faults are marked at their lines.

import { h, set } from "./dom.js";

export function editor(text, onEdit) {
  const area = set(h("textarea"), { value: text, spellcheck: false, wrap: "off", ariaLabel: "Manifest", autocapitalize: "off" });
  const [rows, list] = [h("div.rows"), h("div.stack")];
  let marks = [];

  function drawRows() {
    const lines = area.value.split("\n");
    const row = (_, index) => {
      const own = marks.filter(({ position }) => position?.line === index + 1);
      return set(h(own.length ? `div.marked.${own[0].tone}` : "div", h("span", index + 1)), { title: own.map((mark) => mark.cause).join("\n") });
    };
    rows.replaceChildren(...lines.map(row));
    area.rows = lines.length + 1;
  }

  function goTo({ line, column }) {
    const offset = area.value.split("\n").slice(0, line - 1).reduce((sum, one) => sum + one.length + 1, column - 1);
    area.focus({ preventScroll: true });
    area.setSelectionRange(offset, offset);
    rows.children[line - 1]?.scrollIntoView({ block: "center" });
  }

  function entry({ position, field, cause, tone }) {
    const place = position && set(h("button.place", `Line ${position.line}`), { onclick: () => goTo(position) });
    return h(`p.banner.fault.${tone}`, place, field && h("code", `${field}: `), cause);
  }

  area.oninput = () => {
    // Once lines have come or gone, a mark would stand at the wrong one.
    if (area.value.split("\n").length !== rows.children.length) marks = [];
    drawRows();
    onEdit();
  };
  drawRows();
  return {
    elements: [h("div.editor", h("div.sheet", rows, area)), list],
    text: () => area.value,
    mark(faults, tone) {
      marks = faults.map((fault) => ({ ...fault, tone }));
      drawRows();
      list.replaceChildren(...marks.map(entry));
      const first = marks.find((mark) => mark.position && tone === "bad");
      if (first) rows.children[first.position.line - 1]?.scrollIntoView({ block: "nearest" });
    },
  };
}
