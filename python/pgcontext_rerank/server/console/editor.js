// What the two editors share: saving drafts, and detecting conflicting edits.

import { go, link } from "./router.js";
import { api } from "./api.js";
import { storedValue } from "./caller.js";
import { button, element, eventHandler, labelled, row } from "./dom.js";

export const draftOf = (path, name) => storedValue("draft", path, name);
export const nullIfNotFound = (error) => (error.status === 404 ? null : Promise.reject(error));

/**
 * Builds an editor. `name` is undefined when creating. `saved` is the stored version with its `revision`, or
 * null, and `fetchSaved()` fetches it again. `fields(value, changed)` returns the inputs' `node` and a
 * `read()` for their value. `body(value)` is what to post to `path`.
 */
export function editor({ noun, name, saved, fetchSaved, value, fields, path, body, locateError, otherEditor }) {
  const store = draftOf(path, name);
  const draft = store.read();
  let opened = draft ? draft.opened : saved;
  const inputs = fields(draft?.value ?? value, keepDraft);
  const nameField = element("input", { value: name ?? draft?.name ?? "", required: true, pattern: String.raw`\s*[A-Za-z0-9][\w.\-]{0,62}\s*`, oninput: keepDraft });
  const problem = element("div", { id: "problem", className: "error", role: "alert" });

  function keepDraft() {
    store.write({ name: nameField.value, opened, value: inputs.read() });
  }

  function discardDraft() {
    store.remove();
    go({ ...(name && { retriever: name }), screen: noun === "search" ? "search" : "definition" }, { replace: true });
  }

  async function save() {
    problem.replaceChildren();
    try {
      // A retriever that was deleted and recreated may have the same revision, so compare all of it.
      const theirs = name ? await fetchSaved() : null;
      if (JSON.stringify(theirs) !== JSON.stringify(opened)) return showConflict(theirs);
      return leave(await api(path, { body: { ...body(inputs.read()), name: nameField.value.trim(), revision: opened?.revision ?? 0 } }));
    } catch (error) {
      return show(element("p", {}, [locateError(error), error.message].filter(Boolean).join(": ")));
    }
  }

  function leave({ name, revision }) {
    store.remove();
    if (!problem.isConnected) return; // The user has moved on meanwhile.
    if (revision) go({ retriever: name }, { note: `Saved as revision ${revision}.`, replace: true });
    else go({ screen: "list" }, { note: `${name} is saved. You no longer see it, because its allowed_roles leave out your role.`, replace: true });
  }

  function showConflict(theirs) {
    const saveOver = () => {
      opened = theirs;
      return save();
    };
    const what = theirs ? `saved revision ${theirs.revision}, which is this` : "deleted it";
    show(
      element("p", {}, `Not saved: since you opened ${name}, someone has ${what}. Your draft is kept.`),
      element("pre", {}, theirs && JSON.stringify(theirs, (_, each) => each ?? undefined, 2)),
      row(button(theirs ? "Replace theirs with mine" : "Make it again", saveOver), button("Discard mine", discardDraft)),
    );
  }

  function show(...children) {
    problem.replaceChildren(...children);
    problem.scrollIntoView({ block: "nearest" });
  }

  return element(
    "form",
    { onsubmit: eventHandler(save), autocomplete: "off" },
    row(element("h1", {}, name ? `Edit ${name}` : `New ${noun}`), otherEditor && element("span", { className: "actions" }, otherEditor)),
    draft && element("p", { className: "notice" }, "This is the draft that you left. ", button("Discard it", discardDraft, { className: "link" })),
    !name && labelled("Name", nameField, "Letters, digits and _.- with no spaces"),
    inputs.node,
    problem,
    row(
      element("button", { className: "primary" }, "Save"),
      element("a", { className: "button", href: link(name ? { retriever: name } : { screen: "list" }) }, "Close"),
    ),
  );
}
