// What the two editors share: a draft that is kept, and saving over only the revision that was opened.

import { go, link } from "./address.js";
import { api, retrieverPath } from "./api.js";
import { kept } from "./caller.js";
import { button, element, handled, labelled, row } from "./dom.js";

/**
 * `name` is undefined for a new one, whose `revision` is 0. `fields(value, changed)` gives the editor's
 * own `node`, and `read()` for its value. `body(value)` is what to post to `path`.
 */
export function editor({ noun, name, revision, value, fields, path, body, pointAt, otherWay }) {
  const store = kept("draft", path, name);
  const draft = store.read();
  let opened = draft?.revision ?? revision;
  const own = fields(draft?.value ?? value, keepDraft);
  const nameField = element("input", { value: name ?? draft?.name ?? "", required: true, oninput: keepDraft });
  const problem = element("div", { id: "problem", className: "error", role: "alert" });

  function keepDraft() {
    store.write({ name: nameField.value, revision: opened, value: own.read() });
  }

  function discardDraft() {
    store.forget();
    go({ ...(name && { retriever: name }), screen: noun === "search" ? "search" : "definition" }, { replace: true });
  }

  async function save() {
    problem.replaceChildren();
    let saved;
    try {
      saved = await api(path, { body: { ...body(own.read()), name: nameField.value.trim(), revision: opened } });
    } catch (error) {
      return explain(error);
    }
    store.forget();
    if (saved.revision) return go({ retriever: saved.name }, { note: `Saved as revision ${saved.revision}.`, replace: true });
    const note = `${saved.name} is saved. You no longer see it, because its allowed_roles leave out your role.`;
    return go({ screen: "list" }, { note, replace: true });
  }

  async function explain(error) {
    if (name && error.status === 409 && error.cause.includes("another revision")) await showConflict();
    else problem.replaceChildren(element("p", {}, [pointAt?.(error), error.message].filter(Boolean).join(": ")));
    problem.scrollIntoView({ block: "nearest" });
  }

  async function showConflict() {
    const theirs = await api(retrieverPath(name)).catch((error) => {
      if (error.status !== 404) throw error;
      return { revision: 0 };
    });
    const saveOver = () => {
      opened = theirs.revision;
      return save();
    };
    const what = theirs.revision ? `saved revision ${theirs.revision}, which is ${theirs.status.toLowerCase()}` : "deleted it";
    problem.replaceChildren(
      element("p", {}, `Not saved: since you opened ${name}, someone has ${what}. Your draft is kept.`),
      element("pre", {}, theirs.definition && JSON.stringify(theirs.definition, null, 2)),
      row(button(theirs.revision ? "Replace theirs with mine" : "Make it again", saveOver), button("Discard mine", discardDraft)),
    );
  }

  return element(
    "form",
    { onsubmit: handled(save), autocomplete: "off" },
    row(element("h1", {}, name ? `Edit ${name}` : `New ${noun}`), otherWay && element("span", { className: "actions" }, otherWay)),
    draft && element("p", { className: "notice" }, "This is the draft that you left. ", button("Discard it", discardDraft, { className: "link" })),
    !name && labelled("Name", nameField, "Letters, digits and _.- with no spaces"),
    own.node,
    problem,
    row(
      element("button", { className: "primary" }, "Save"),
      element("a", { className: "button", href: link(name ? { retriever: name } : { screen: "list" }) }, "Close"),
    ),
  );
}
