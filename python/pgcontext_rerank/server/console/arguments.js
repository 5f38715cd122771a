// A field for each of a retriever's parameters.

import { element, labelled, select } from "./dom.js";

export function argumentFields() {
  const node = element("div", { className: "fields" });
  let fields = [];
  return {
    node,
    /** What was typed stays, where its parameter does. */
    show(params) {
      const typed = new Map(fields.map(({ param, control }) => [param.name, control.value]));
      fields = params.map((param) => ({ param, control: control(param, typed.get(param.name) ?? "") }));
      node.replaceChildren(...fields.map(field));
    },
    read: () => Object.fromEntries(
      fields.filter(({ control }) => control.value !== "").map(({ param, control }) => [param.name, meaning(param.type, control.value)]),
    ),
  };
}

function control(param, value) {
  const usual = typeof param.default === "string" ? param.default : JSON.stringify(param.default) ?? "";
  const choices = param.type === "BOOL" ? ["true", "false"] : param.values;
  const common = { name: `arg-${param.name}`, required: Boolean(param.required) };
  if (choices) return select(common, [["", usual && `default: ${usual}`], ...choices], value);
  return element("input", { ...common, value, placeholder: usual || (param.type.endsWith("[]") ? "one, two" : "") });
}

function field({ param, control }) {
  const kind = element("span", { className: "quiet" }, param.type.toLowerCase() + (param.required ? "" : ", optional"));
  const title = param.name === "q" ? ["Question"] : [`${param.name} `, kind];
  const label = labelled(title, control, param.description);
  label.classList.toggle("wide", /STRING|VECTOR/.test(param.type));
  return label;
}

/** The server reads a number or a boolean from a string, and says what it expects if it cannot. */
function meaning(type, text) {
  if (type === "STRING" || type === "IDENT") return text;
  if (!type.endsWith("[]") && type !== "VECTOR") return text.trim();
  if (text.trim().startsWith("[")) return text.trim();
  return type === "VECTOR" ? `[${text}]` : text.split(",").map((each) => each.trim());
}
