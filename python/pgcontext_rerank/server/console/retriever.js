// The screen of one retriever: its status, its actions, and a form to run it.

import { go, link } from "./router.js";
import { api, supersede, retrieverPath } from "./api.js";
import { argumentFields } from "./arguments.js";
import { caller, may } from "./caller.js";
import { announce, badges, button, askToConfirm, element, eventHandler, muted } from "./dom.js";
import { draftOf } from "./editor.js";
import { filterFields } from "./filters.js";
import { refreshList } from "./list.js";
import { judgmentsOf } from "./judgments.js";
import { results } from "./results.js";

const STATUSES = [
  { title: "Certify", status: "CERTIFIED", path: "certify" },
  { title: "Deprecate", status: "DEPRECATED", path: "certify" },
  { title: "Back to draft", status: "DRAFT", path: "decertify" },
];
const DEFAULT_ROWS = 10;
const MAX_FIRST_STAGE_ROWS = 100;

export async function retrieverScreen(name, screenSignal) {
  const path = retrieverPath(name);
  const [heading, output] = ["heading", "results"].map((id) => element("div", { id }));
  const [args, filters, judgmentsSlot] = [argumentFields(), filterFields(), element("div", {})];
  let shown, marks;

  function show(retriever) {
    if (["revision", "table", "definition"].some((key) => JSON.stringify(retriever[key]) !== JSON.stringify(shown?.[key]))) {
      marks = judgmentsOf(retriever);
      judgmentsSlot.replaceChildren(retriever.definition.query_param ? marks.node : "");
      args.show(retriever.params);
      filters.show(retriever.filter_keys);
      output.replaceChildren();
    }
    shown = retriever;
    heading.replaceChildren(...describe(retriever, STATUSES.map(statusButton)));
  }

  function statusButton({ title, status, path: action }) {
    const body = action === "certify" ? { status, revision: shown.revision } : {};
    const change = async () => {
      show(await api(`${path}/${action}`, { body }).catch(showConflict));
      await refreshList();
    };
    return may(`${action}_retriever`) && button(title, change, { disabled: shown.status === status });
  }

  async function showConflict(error) {
    if (error.status !== 409) throw error;
    show(await api(path, { signal: screenSignal }));
    throw new Error("Someone has just changed this retriever. Review it as it now is, and then try again.");
  }

  async function run() {
    const signal = AbortSignal.any([screenSignal, supersede("run")]);
    output.replaceChildren(muted("Searching…"));
    try {
      const before = shown.revision;
      show(await api(path, { signal }));
      if (shown.revision !== before) announce("notice", `Someone has changed this retriever. This is revision ${shown.revision}.`);
      const body = { args: args.read(), filter: filters.read(), revision: shown.revision };
      const question = body.args[shown.definition.query_param];
      const answers = await runBothStages(shown, (options) => api(`${path}/invoke`, { body: { ...body, ...options }, signal }));
      output.replaceChildren(...results(shown, answers, question?.trim() && ((key) => marks.box(question, key))));
    } catch (error) {
      if (!signal.aborted) output.replaceChildren();
      throw error;
    }
  }

  show(await api(path, { signal: screenSignal }));
  const onsubmit = (event) => eventHandler(run)(event); // A new question need not wait for the last.
  const runButton = element("button", { className: "primary" }, "Run");
  const form = element("form", { onsubmit, autocomplete: "off" }, args.node, filters.node, runButton);
  return element("section", {}, heading, form, judgmentsSlot, output);
}

/** Runs with and without reranking. The latter fetches more rows, to show how far each row moved. */
async function runBothStages({ reranks, definition, max_rows: maxRows }, invoke) {
  if (!reranks) return { final: await invoke({}) };
  const count = Math.min(definition.default_rows ?? definition.rerank.top_n ?? DEFAULT_ROWS, maxRows ?? Infinity);
  const deeper = { rerank: false, max_rows: Math.max(count, Math.min(maxRows ?? count, MAX_FIRST_STAGE_ROWS)) };
  const [first, second] = await Promise.allSettled([invoke(deeper), invoke({})]);
  if (first.reason) throw first.reason;
  if (second.reason?.name === "AbortError") throw second.reason;
  if (second.reason) return { final: { ...first.value, rows: first.value.rows.slice(0, count) }, failure: second.reason };
  return { final: second.value, first: first.value.rows, count };
}

function describe(retriever, statusButtons) {
  const { name, certification, certification_by: by } = retriever;
  const isOwn = caller.own_searches.includes(name);
  const editor = (isOwn && may("create_search") && "search") || (may("register_retriever") && "definition");
  const deletion = (isOwn && may("drop_search") && "searches") || (may("register_retriever") && "retrievers");
  const history = [
    `Revision ${retriever.revision}`,
    retriever.table?.replaceAll('"', ""),
    by && `marked ${certification.toLowerCase()} by ${by} on ${new Date(retriever.certification_at).toLocaleString()}`,
    retriever.status === "STALE" && "changed since",
  ];
  const actions = element(
    "span",
    { className: "actions" },
    editor && element("a", { className: "button", href: link({ retriever: name, screen: editor }) }, "Edit"),
    statusButtons,
    deletion && button("Delete", () => remove(name, deletion)),
  );
  return [
    element("div", { className: "row" }, element("h1", {}, name), element("span", {}, badges(retriever)), actions),
    element("p", {}, retriever.description),
    muted(history.filter(Boolean).join(" · ")),
    element("p", { className: "error" }, retriever.problem),
  ];
}

async function remove(name, kind) {
  const consequence = "Programs and agents that call it will fail. Its table stays as it is. This cannot be undone.";
  if (!(await askToConfirm(`Delete ${name}?`, consequence, "Delete"))) return;
  await api(`${kind}/${encodeURIComponent(name)}`, { method: "DELETE" });
  for (const path of ["searches", "retrievers"]) draftOf(path, name).remove();
  go({ screen: "list" }, { note: `${name} is deleted.`, replace: true });
}
