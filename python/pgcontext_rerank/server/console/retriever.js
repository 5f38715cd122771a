// The screen of one retriever: a form to run it, and its results.

import { api, nullIfNotFound, retrieverPath, searchPath, supersede } from "./api.js";
import { argumentFields } from "./arguments.js";
import { caller, may, storageKey } from "./caller.js";
import { announce, element, eventHandler, fill, isSame, muted } from "./dom.js";
import { filterFields } from "./filters.js";
import { heading } from "./heading.js";
import { indexState } from "./index-state.js";
import { judgmentsOf } from "./judgments.js";
import { results } from "./results.js";

// What was typed for each retriever, so that it is still there after an edit. It is never stored.
const forms = new Map();

export async function retrieverScreen(name, screenSignal) {
  const [path, key] = [retrieverPath(name), storageKey(name)];
  const [top, output, judgmentsSlot] = ["heading", "results", "judgments"].map((id) => element("div", { id }));
  if (!forms.has(key)) forms.set(key, { typed: new Map(), filters: filterFields() });
  const { typed, filters } = forms.get(key);
  const args = argumentFields(typed);
  const hasForm = caller.own_searches.includes(name) && may("create_search") && Boolean(await api(searchPath(name), { signal: screenSignal }).catch(nullIfNotFound));
  let shown, marks;

  function show(retriever) {
    if (["revision", "table", "definition"].some((field) => !isSame(retriever[field], shown?.[field]))) {
      args.show(retriever.params);
      filters.show(retriever.filter_keys);
      marks = judgmentsOf(retriever, args.read, (body) => api(`${path}/invoke`, { body: { ...body, revision: retriever.revision }, signal: screenSignal }));
      fill(judgmentsSlot, retriever.definition.query_param && marks.node);
      fill(output);
    }
    shown = retriever;
    fill(top, heading(retriever, hasForm, show));
  }

  const readForm = () => ({ args: args.read(), filter: filters.read(), revision: shown.revision });

  async function run() {
    const signal = AbortSignal.any([screenSignal, supersede("run")]);
    fill(output, muted("Searching…"));
    try {
      let body = readForm(); // The user may type on while this waits.
      show(await api(path, { signal }));
      if (shown.revision !== body.revision) {
        announce("notice", `Someone has changed this retriever. This is revision ${shown.revision}.`);
        body = readForm();
      }
      const question = body.args[shown.definition.query_param]?.trim();
      const invoke = (options) => api(`${path}/invoke`, { body: { ...body, ...options }, signal });
      const fetchText = (rowKey, start, maxChars) => api(`${path}/text`, { body: { key: rowKey, start, max_chars: maxChars }, signal });
      const { answer, failure } = await answerOrFirstStage(invoke);
      const firstRanks = new Map(); // A row with several passages is judged by its best.
      const markBox = question && ((row) => {
        firstRanks.set(row.key, firstRanks.get(row.key) ?? row.rank);
        return marks.box(question, row.key, body.filter || failure ? null : firstRanks.get(row.key));
      });
      marks.forgetBoxes();
      fill(output, results(shown, answer, { question, isFiltered: Boolean(body.filter), failure, invoke, fetchText, markBox }));
      output.querySelector("#asked").scrollIntoView({ block: "nearest" });
    } catch (error) {
      if (!signal.aborted) fill(output);
      throw filters.explain(error);
    }
  }

  show(await api(path, { signal: screenSignal }));
  const onsubmit = (event) => eventHandler(run)(event); // A new question need not wait for the last.
  const form = element("form", { onsubmit, oninput: () => marks.refresh(), autocomplete: "off" }, args.node, filters.node, element("button", { className: "primary" }, "Run"));
  const index = element("details", { className: "quiet", ontoggle: () => fill(index, index.firstChild, index.open && indexState(name)) }, element("summary", {}, "State of the index"));
  return element("section", {}, top, shown.definition.branches.some(({ kind }) => kind) && index, form, judgmentsSlot, output);
}

/** If a required reranker fails, the first stage's rows are still worth seeing. */
async function answerOrFirstStage(invoke) {
  try {
    return { answer: await invoke({}) };
  } catch (failure) {
    if (failure.status !== 502) throw failure;
    return { answer: await invoke({ rerank: false }), failure };
  }
}
