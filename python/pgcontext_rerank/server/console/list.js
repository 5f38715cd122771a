import { current, link } from "./router.js";
import { api, supersede } from "./api.js";
import { $, badges, button, element, muted, showError } from "./dom.js";

let pageCount = 1;

export async function refreshList() {
  const signal = supersede("list");
  const query = $("find").value;
  const retrievers = [];
  let skip = 0;
  for (let page = 0; page < pageCount && skip !== null; page++) {
    const answer = await api(`retrievers/search?${new URLSearchParams({ q: query, skip })}`, { signal });
    retrievers.push(...answer.retrievers);
    skip = answer.next_skip;
  }
  const none = query ? "No retriever matches." : `There are no retrievers yet.${$("new").hidden ? "" : " Choose New to make one."}`;
  const entries = retrievers.length ? retrievers.map(entry) : [muted(none)];
  if (skip !== null) entries.push(button("Show more", () => relist(pageCount + 1)));
  $("list").replaceChildren(...entries.map((node) => element("li", {}, node)));
  return retrievers;
}

function entry(retriever) {
  const { name, description } = retriever;
  const properties = { href: link({ retriever: name }), ariaCurrent: name === current().retriever ? "page" : null };
  return element("a", properties, element("strong", {}, name), muted(description), badges(retriever));
}

function relist(pages) {
  pageCount = pages;
  return refreshList().catch((error) => showError(error, () => relist(pages)));
}

$("find").oninput = () => relist(1);
