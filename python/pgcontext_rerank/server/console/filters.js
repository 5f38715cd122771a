// Conditions on a retriever's filter keys. A row must meet them all.

import { parseLossless } from "./api.js";
import { button, element, row, select } from "./dom.js";

const OPERATORS = {
  is: (value) => ["must", { match: value }],
  "is not": (value) => ["must_not", { match: value }],
  "is at least": (value) => ["must", { range: { gte: value } }],
  "is at most": (value) => ["must", { range: { lte: value } }],
  "is empty": () => ["must", { is_empty: true }],
};

export function filterFields() {
  const list = element("div", {});
  const adding = button("Add a filter", add, { className: "link" });
  let types = new Map();

  function add() {
    const key = select({ ariaLabel: "Filter key" }, [...types.keys()]);
    const test = select({ ariaLabel: "Test" }, Object.keys(OPERATORS));
    const value = element("input", { ariaLabel: "Value", required: true });
    const line = row(key, test, value, button("Remove", () => line.remove(), { className: "link" }));
    line.classList.add("condition");
    line.onchange = () => {
      value.placeholder = types.get(key.value);
      value.disabled = test.value === "is empty";
    };
    line.onchange();
    list.append(line);
    value.focus();
  }

  return {
    node: element("div", { className: "filters" }, list, adding),
    show(filterKeys) {
      types = new Map(filterKeys.map(({ key, type }) => [key, type]));
      adding.hidden = !types.size;
      for (const line of [...list.children]) if (!types.has(line.firstChild.value)) line.remove();
    },
    read() {
      const filter = {};
      for (const line of list.children) {
        const [key, test, text] = [...line.children].map((control) => control.value);
        const [clause, condition] = OPERATORS[test](types.get(key) === "jsonb" ? jsonValue(text) : text);
        (filter[clause] ??= []).push({ key, ...condition });
      }
      return list.children.length ? filter : null;
    },
  };
}

/** Parses a JSON scalar, because 5 and "5" differ in jsonb. Any other text is taken as a string. */
function jsonValue(text) {
  try {
    return /^\s*([[{]|null)/.test(text) ? text : parseLossless(text);
  } catch {
    return text;
  }
}
