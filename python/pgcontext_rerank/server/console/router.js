// The URL's fragment holds the screen and the retriever, and never a question or a token.

export const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const link = (route) => `#${new URLSearchParams(route)}`;

let pendingNote = null;

/** Navigates, and then shows the note. With `replace`, Back skips the screen that is being left. */
export function go(route, { note = null, replace = false } = {}) {
  pendingNote = note;
  history[replace ? "replaceState" : "pushState"](null, "", link(route));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function takeNote() {
  const note = pendingNote;
  pendingNote = null;
  return note;
}
