// What the two editors share: a draft that is kept, and saving over only what was opened.

import { go, link } from "./router.js";
import { api } from "./api.js";
import { kept } from "./caller.js";
import { button, element, handled, labelled, row } from "./dom.js";

export const draftOf = (path, name) => kept("draft", path, name);
export const nullIfGone = (error) => (error.status === 404 ? null : Promise.reject(error));

/**
 * `name` is undefined for a new one. `saved` is what is stored, with its `revision`, or null, and
 * `look()` fetches that again. `fields(value, changed)` gives the editor's own `node`, and `read()`
 * for its value. `body(value)` is what to post to `path`.
 */
export function editor({ noun, name, saved, look, value, fields, path, body, pointAt, otherWay }) {
  const store = draftOf(path, name);
  const draft = store.read();
  let opened = draft ? draft.opened : saved;
  const own = fields(draft?.value ?? value, keepDraft);
  const nameField = element("input", { value: name ?? draft?.name ?? "", required: true, pattern: String.raw`\s*[A-Za-z0-9][\w.\-]{0,62}\s*`, oninput: keepDraft });
  const problem = element("div", { id: "problem", className: "error", role: "alert" });

  function keepDraft() {
    store.write({ name: nameField.value, opened, value: own.read() });
  }

  function discardDraft() {
    store.forget();
    go({ ...(name && { retriever: name }), screen: noun === "search" ? "search" : "definition" }, { replace: true });
  }

  async function save() {
    problem.replaceChildren();
    try {
      // One that was deleted and made again may have the same revision, so all of it is compared.
      const theirs = name ? await look() : null;
      if (JSON.stringify(theirs) !== JSON.stringify(opened)) return showConflict(theirs);
      return leave(await api(path, { body: { ...body(own.read()), name: nameField.value.trim(), revision: opened?.revision ?? 0 } }));
    } catch (error) {
      return show(element("p", {}, [pointAt(error), error.message].filter(Boolean).join(": ")));
    }
  }

  function leave({ name, revision }) {
    store.forget();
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
