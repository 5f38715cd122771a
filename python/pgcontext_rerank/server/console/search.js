// The form that creates or edits a search.

import { go, link } from "./router.js";
import { api } from "./api.js";
import { may } from "./caller.js";
import { savedDefinition } from "./definition.js";
import { element, labelled, muted, select } from "./dom.js";
import { draftOf, editor, nullIfNotFound } from "./editor.js";

const LIKELY_TEXT_COLUMN = /^(title|name|subject|heading|question|answer|summary|description|body|content|text)$/i;
// These translate create_search's errors into the form's own terms.
const ADVICE = [
  [/key_columns|no primary key/, "Choose the columns of the Key"],
  [/text_columns/, "Choose some Text to search"],
  [/no trigger resets|no index of this text/, "Choose the text that the vectors were made of, or no Embedder"],
];

export async function searchScreen(name, signal) {
  if (!may("create_search")) throw new Error("This role owns no table with text, so it cannot make a search.");
  const choices = await api("choices", { signal });
  const asJson = { ...(name && { retriever: name }), screen: "definition" };
  // Someone may have changed it in a way that the form cannot show.
  const fetchSaved = async () => (await api(`searches/${encodeURIComponent(name)}`, { signal }).catch(nullIfNotFound)) ?? savedDefinition(name, signal);
  const saved = name ? await fetchSaved() : null;
  if (name && !saved?.source_table && !draftOf("searches", name).read()) return go(asJson, { replace: true });
  return editor({
    noun: "search",
    name,
    saved,
    fetchSaved,
    locateError: ({ cause }) => ADVICE.find(([pattern]) => pattern.test(cause))?.[1],
    value: saved ?? { ...defaultsFor(choices.tables[0], choices), reranker: firstLocal(choices.rerankers) },
    fields: (value, changed) => fields(value, choices, changed),
    path: "searches",
    body: (value) => value,
    otherEditor: may("register_retriever") && element("a", { href: link(asJson) }, "Write JSON, for SQL branches"),
  });
}

const firstLocal = (models) => models.find(({ external }) => !external)?.name ?? null;

/** Returns defaults for the settings that depend on the table. */
function defaultsFor({ name, columns, has_vectors: hasVectors, indexed_text: indexed }, { embedders }) {
  const texts = columns.filter((column) => column.is_text);
  const prepared = texts.filter((column) => column.is_prepared);
  return {
    source_table: name,
    text_columns: indexed ?? (prepared.length ? prepared : texts.filter((column) => LIKELY_TEXT_COLUMN.test(column.name))).map((column) => column.name),
    embedder: hasVectors ? firstLocal(embedders) : null,
    ...Object.fromEntries(["key_columns", "columns", "filter_columns", "filter_paths", "group_by", "words_column", "vector_column"].map((key) => [key, null])),
  };
}

/** Settings that have no field here are saved again as they were. */
function fields(given, choices, changed) {
  const settings = { ...given };
  const node = element("div", {});

  function set(changes) {
    Object.assign(settings, changes);
    changed();
  }

  function oneOf(title, key, options, help, changes = (value) => ({ [key]: value || null })) {
    const chosen = settings[key] ?? "";
    const isListed = options.some((option) => [option].flat()[0] === chosen);
    const control = select({ name: key }, isListed ? options : [chosen, ...options], chosen);
    control.onchange = () => {
      set(changes(control.value));
      draw();
      node.querySelector(`[name=${key}]`).focus();
    };
    return labelled(title, control, help);
  }

  function someOf(title, key, names, help) {
    const box = (name) => {
      const input = element("input", { type: "checkbox", checked: Boolean(settings[key]?.includes(name)) });
      input.onchange = () => {
        const chosen = [...(settings[key] ?? []).filter((each) => each !== name), ...(input.checked ? [name] : [])];
        set({ [key]: chosen.length || key === "text_columns" ? chosen : null });
      };
      return element("label", { className: "choice" }, input, name);
    };
    return element("fieldset", {}, element("legend", {}, title), [...new Set([...names, ...(settings[key] ?? [])])].map(box), muted(help));
  }

  function draw() {
    const tableNamed = (name) => choices.tables.find((table) => table.name === name);
    const table = tableNamed(settings.source_table) ?? { columns: [] };
    const names = table.columns.map(({ name }) => name);
    const models = (listed) => [["", "None"], ...listed.map(({ name, model, external }) => [name, `${name} (${model}${external ? ", external" : ""})`])];
    const isExternal = (listed, chosen) => listed.some(({ name, external }) => external && name === chosen);
    const description = element("input", { value: settings.description ?? "", oninput: () => set({ description: description.value || null }) });
    const consent = element("input", { type: "checkbox", checked: Boolean(settings.allow_external), onchange: () => set({ allow_external: consent.checked }) });
    const hasVectors = table.has_vectors || settings.vector_column;
    node.replaceChildren(...[
      labelled("Description", description, "It tells people and agents what is in here."),
      oneOf("Table", "source_table", choices.tables.map(({ name }) => name), "These are the ones that your role owns.",
        (name) => (tableNamed(name) ? defaultsFor(tableNamed(name), choices) : {})),
      someOf("Text to search", "text_columns", table.columns.filter((column) => column.is_text).map(({ name }) => name), "They are joined in the order in which you choose them."),
      (table.needs_key || settings.key_columns) && someOf("Key", "key_columns", names, "The columns that tell one row from another."),
      someOf("Return with each row", "columns", names),
      someOf("Allow filters on", "filter_columns", names),
      element(
        "div",
        { className: "fields halves" },
        oneOf("Reranker", "reranker", models(choices.rerankers), "It reads the best rows, and orders them."),
        oneOf("Embedder", "embedder", models(hasVectors ? choices.embedders : []),
          hasVectors ? "It finds rows by their meaning." : "To find rows by meaning, first run pgcontext-rerank init."),
        oneOf("Language", "language", [["", "The table's own, or English"], ...choices.languages]),
        oneOf("One row for each", "group_by", [["", "Row"], ...names], "Choose a document's ID if rows are its chunks."),
      ),
      (settings.allow_external || isExternal(choices.rerankers, settings.reranker) || isExternal(choices.embedders, settings.embedder))
        && element("label", { className: "choice" }, consent, "Let this table's text go to external models"),
    ].filter(Boolean));
  }

  draw();
  return { node, read: () => settings };
}
