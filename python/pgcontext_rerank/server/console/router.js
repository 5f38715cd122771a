// The address holds the screen and the retriever, and never a question or a token.

export const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const link = (place) => `#${new URLSearchParams(place)}`;

let arrivalNote = null;

/** Goes there, and then shows the note. With `replace`, Back passes over the screen that is left. */
export function go(place, { note = null, replace = false } = {}) {
  arrivalNote = note;
  history[replace ? "replaceState" : "pushState"](null, "", link(place));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function takeNote() {
  const note = arrivalNote;
  arrivalNote = null;
  return note;
}
