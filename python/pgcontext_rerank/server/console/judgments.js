// Relevance judgments: the rows marked as relevant to a question, and their CSV for `eval`.

import { caller, storedValue } from "./caller.js";
import { button, askToConfirm, pluralize, element, muted, row } from "./dom.js";

// This matches text that a spreadsheet would run as a formula, or convert to a number or a date.
const NEEDS_ESCAPE = /^(?!(0|[1-9]\d{0,10})$)'*([-+=@＝＋－＠]|\d[-+\d.,:/eE]*$)/;

const cell = (text) => `"${(NEEDS_ESCAPE.test(text.trim()) ? `'${text.trim()}` : text).replaceAll('"', '""')}"`;
const shellQuote = (word) => (/^\w[\w.-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** Returns a retriever's judgments. They are stored per table, because keys mean nothing in another. */
export function judgmentsOf({ name: retriever, table, params, definition }) {
  const store = storedValue("marks", retriever, table);
  const others = params.filter(({ name, required }) => required && name !== definition.query_param);
  const args = others.length ? ` --args '{${others.map(({ name }) => `"${name}": …`).join(", ")}}'` : "";
  const marks = () => store.read() ?? []; // Read each time, because another tab may add some.
  const fileName = `${retriever}-judgments.csv`;
  const node = element("details", { id: "marks" });

  function download() {
    const lines = ["query,key,relevance", ...marks().map((mark) => `${mark.map(cell).join(",")},1`)];
    // Without the byte order mark, Excel would not take it for UTF-8.
    const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" }));
    element("a", { href, download: fileName }).click();
    URL.revokeObjectURL(href);
  }

  async function clear() {
    if (!(await askToConfirm("Clear the marks?", "Any that you have not downloaded are lost.", "Clear"))) return;
    store.remove();
    for (const box of document.querySelectorAll(".mark input")) box.checked = false;
    show();
  }

  function show() {
    const all = marks();
    const questions = new Set(all.map(([question]) => question)).size;
    const command = `pgcontext-rerank eval ${retriever} ${fileName} --role ${shellQuote(caller.role)}${args}`;
    const progress = `${pluralize(questions, "question")} marked, with ${pluralize(all.length, "row")}`;
    node.replaceChildren(
      element("summary", {}, questions ? `${progress}. Download and evaluate` : "Mark rows as relevant, to evaluate this search"),
      muted("Try ten questions or more, and tick the rows that answer each. This browser keeps your marks."),
      row(button("Download CSV", download, { disabled: !questions }), button("Clear", clear, { disabled: !questions })),
      muted("Then this command measures how much each stage improves the ranking. It connects through --dsn, or the PG variables."),
      element("pre", {}, command),
    );
  }

  function box(asked, key) {
    const question = asked.trim().replace(/\s+/g, " ");
    const isThis = (mark) => mark[0] === question && mark[1] === key;
    const input = element("input", { type: "checkbox", checked: marks().some(isThis) });
    input.onchange = () => {
      store.write([...marks().filter((mark) => !isThis(mark)), ...(input.checked ? [[question, key]] : [])]);
      show();
    };
    return element("label", { className: "mark" }, input, "Relevant");
  }

  show();
  return { node, box };
}
