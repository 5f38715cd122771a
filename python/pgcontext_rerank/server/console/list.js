// The list of retrievers.

import { current, link } from "./router.js";
import { api, replacing } from "./api.js";
import { $, badges, button, element, quiet, showError } from "./dom.js";

let wanted = 1; // How many pages.

export async function refreshList() {
  const signal = replacing("list");
  const query = $("find").value;
  const retrievers = [];
  let skip = 0;
  for (let page = 0; page < wanted && skip !== null; page++) {
    const answer = await api(`retrievers/search?${new URLSearchParams({ q: query, skip })}`, { signal });
    retrievers.push(...answer.retrievers);
    skip = answer.next_skip;
  }
  const none = query ? "No retriever matches." : `There are no retrievers yet.${$("new").hidden ? "" : " Choose New to make one."}`;
  const entries = retrievers.length ? retrievers.map(entry) : [quiet(none)];
  if (skip !== null) entries.push(button("Show more", () => relist(wanted + 1)));
  $("list").replaceChildren(...entries.map((node) => element("li", {}, node)));
  return retrievers;
}

function entry(retriever) {
  const { name, description } = retriever;
  const properties = { href: link({ retriever: name }), ariaCurrent: name === current().retriever ? "page" : null };
  return element("a", properties, element("strong", {}, name), quiet(description), badges(retriever));
}

export function markCurrent() {
  $("list").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function relist(pages) {
  wanted = pages;
  return refreshList().catch((error) => showError(error, () => relist(pages)));
}

$("find").oninput = () => relist(1);
