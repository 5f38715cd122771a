// Everything from the server goes into the page as text, through element() or textContent.

const TEMPLATE = {
  description: "",
  collection: "articles",
  source: "body",
  columns: ["title"],
  params: [{ name: "q", type: "STRING", required: true }],
  query_param: "q",
  branches: [{
    name: "keyword",
    sql: "SELECT id, ts_rank(words, query, 1) FROM public.articles, pgcontext.any_words('english', ${q}) query WHERE words @@ query ORDER BY 2 DESC LIMIT 50",
  }],
  rerank: { reranker: "minilm", failure_policy: "allow_fused_fallback" },
};
const REASONS = {
  not_configured: "this retriever has no reranker",
  disabled: "reranking is switched off",
  query_empty: "the question is empty",
  no_candidates: "nothing matched",
  unavailable: "the reranker is unavailable",
  timeout: "the reranker took too long",
};

const $ = (id) => document.getElementById(id);
let shown = null; // The description of the retriever on screen.
const pending = {}; // For each kind of request, how to abandon the last one.

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

const quiet = (...children) => element("p", { className: "quiet" }, ...children);
const badge = (word) => element("span", { className: `badge ${word.toLowerCase()}` }, word.toLowerCase());
const millis = (value) => `${value < 10 ? value.toFixed(1) : Math.round(value)} ms`;

function badges(retriever) {
  return [retriever.status, retriever.reranks && "reranks", !retriever.usable && "unusable"].filter(Boolean).map(badge);
}

// A double would round a bigint or a long decimal, in a row or in a definition that is saved again.
function parseExactly(text) {
  const digits = (number) => number.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
  const isRounded = (value, source) => typeof value === "number" && source && digits(source) !== digits(String(value));
  return JSON.parse(text, (_, value, context) => (isRounded(value, context?.source) ? JSON.rawJSON(context.source) : value));
}

async function api(kind, path, body) {
  pending[kind]?.abort();
  pending[kind] = new AbortController();
  const response = await fetch(`api/v1/retrievers${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${sessionStorage.token}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: pending[kind].signal,
  });
  const answer = parseExactly(await response.text());
  if (response.ok) return answer;
  const message = `${answer.message[0].toUpperCase()}${answer.message.slice(1)}. ${answer.hint ?? ""}`;
  if (response.status === 401) signOut(message);
  throw Object.assign(new Error(message), { status: response.status });
}

function handled(action) {
  return async (event) => {
    event?.preventDefault();
    $("error").textContent = "";
    try {
      await action(event);
    } catch (error) {
      if (error.name === "AbortError") return;
      $("error").textContent = error.message;
      $("error").scrollIntoView({ block: "nearest" });
    }
  };
}

function showPane(id) {
  pending.run?.abort();
  for (const pane of ["detail", "editor"]) $(pane).hidden = pane !== id;
}

function signOut(message = "") {
  Object.values(pending).forEach((request) => request.abort());
  sessionStorage.removeItem("token");
  shown = null;
  showPane(null);
  for (const id of ["list", "results", "role"]) $(id).replaceChildren();
  $("sign-in-error").textContent = message;
  $("app").hidden = $("sign-out").hidden = true;
  $("sign-in").hidden = false;
  $("token").value = "";
  $("token").focus();
}

async function signIn(token) {
  signOut();
  sessionStorage.token = token;
  $("app").hidden = $("sign-out").hidden = false;
  $("sign-in").hidden = true;
  const [first] = await refreshList();
  const claims = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
  $("role").textContent = `as ${JSON.parse(new TextDecoder().decode(Uint8Array.from(claims, (c) => c.charCodeAt(0)))).role}`;
  if (first) await open(first.name);
}

async function refreshList() {
  const { retrievers, next_skip, may_edit, may_certify } = await api("list", `/search?q=${encodeURIComponent($("search").value)}`);
  $("new").hidden = $("edit").hidden = !may_edit;
  $("marks").hidden = !may_certify;
  const entry = (retriever) => element(
    "button",
    { value: retriever.name, onclick: handled(() => open(retriever.name)) },
    element("strong", {}, retriever.name),
    quiet(retriever.description),
    ...badges(retriever),
  );
  const none = quiet($("search").value ? "No retriever matches." : `No retrievers yet.${may_edit ? " Choose New to make one." : ""}`);
  const entries = retrievers.length ? retrievers.map(entry) : [none];
  if (next_skip) entries.push(quiet("There are more. Search to find them."));
  $("list").replaceChildren(...entries.map((node) => element("li", {}, node)));
  markShown();
  return retrievers;
}

function markShown() {
  for (const button of $("list").querySelectorAll("button")) button.ariaCurrent = button.value === shown?.name;
}

async function open(name) {
  shown = await api("detail", `/${name}`);
  showStatus();
  $("fields").replaceChildren(...shown.params.map(field));
  $("results").replaceChildren();
  showPane("detail");
  markShown();
}

function showStatus() {
  $("name").textContent = shown.name;
  $("badges").replaceChildren(...badges(shown));
  $("description").textContent = shown.description;
  const when = new Date(shown.certification_at).toLocaleString();
  $("history").textContent = [
    `Revision ${shown.revision}`,
    shown.certification_by && `marked ${shown.certification.toLowerCase()} by ${shown.certification_by} on ${when}`,
    shown.status === "STALE" && "changed since",
    shown.problem,
  ].filter(Boolean).join(" · ");
  $("certify").hidden = shown.status === "CERTIFIED";
  $("deprecate").hidden = shown.status === "DEPRECATED";
  $("decertify").hidden = shown.status === "DRAFT";
}

function field(param) {
  const usual = typeof param.default === "string" ? param.default : JSON.stringify(param.default) ?? "";
  const choices = param.type === "BOOL" ? ["true", "false"] : param.values;
  const common = { name: `arg-${param.name}`, required: param.required };
  const options = choices && [new Option(usual && `default: ${usual}`, ""), ...choices.map((choice) => new Option(choice, choice))];
  return element(
    "label",
    { className: ["STRING", "VECTOR"].includes(param.type) ? "wide" : "" },
    `${param.name} `,
    element("span", { className: "quiet" }, param.type.toLowerCase() + (param.required ? "" : ", optional")),
    choices ? element("select", common, ...options) : element("input", { ...common, placeholder: usual }),
    element("small", { className: "quiet" }, param.description),
  );
}

function readArguments() {
  const form = new FormData($("try"));
  return Object.fromEntries(shown.params.flatMap(({ name, type }) => {
    const text = form.get(`arg-${name}`);
    if (text === "") return [];
    try {
      return [[name, ["STRING", "IDENT"].includes(type) ? text : parseExactly(text)]];
    } catch {
      return [[name, text]]; // The server will say what it expects.
    }
  }));
}

async function run(event) {
  const { name, definition } = shown;
  const args = readArguments();
  const button = event.target.querySelector("button");
  button.disabled = true;
  $("results").replaceChildren();
  try {
    const first = await api("run", `/${name}/invoke`, { args, rerank: false });
    const show = (second) => $("results").replaceChildren(
      element("div", { className: "orders" }, firstStage(first, definition), second),
      element("h2", {}, "Branches"),
      ...first.branches.map((report, index) => branch(report, definition.branches[index])),
    );
    show(order("Reranked", "Scoring…"));
    try {
      show(reranked(await api("run", `/${name}/invoke`, { args }), first, definition));
    } catch (error) {
      if (error.name === "AbortError" || error.status === 401) throw error;
      show(order("Not reranked", error.message));
    }
  } finally {
    button.disabled = false;
  }
}

function order(title, note, rows = []) {
  return element("section", {}, element("h2", {}, title), quiet(note), element("ol", {}, ...rows));
}

function firstStage(answer, definition) {
  const time = millis(answer.branches.reduce((sum, report) => sum + report.millis, 0));
  const summary = answer.rows.length ? "Fused scores" : answer.complete ? "Nothing matched" : "Nothing found";
  const doubt = answer.complete ? "" : ` · rows may be missing: ${answer.incomplete_reason}`;
  const note = `${summary} · ${time}${doubt}`;
  return order("First stage", note, answer.rows.map((each) => row(each, definition)));
}

function reranked({ rerank, rows }, first, definition) {
  if (!rerank.applied) return order("Not reranked", `${rerank.reason}: ${REASONS[rerank.reason] ?? "the reranker failed"}`);
  const note = `${rerank.model} · ${rerank.candidates} candidates · ${millis(rerank.millis)}`;
  return order("Reranked", rows.length ? note : `${note} · no row reached min_score`, rows.map((each) => {
    const was = first.rows.find(({ key }) => key === each.key)?.rank;
    const className = !was || was > each.rank ? "quiet up" : "quiet";
    return row(each, definition, was !== each.rank && element("div", { className }, was ? `was ${was}` : "from below"));
  }));
}

function row({ rank, key, score, columns, passage }, definition, movement) {
  const texts = [passage ?? null, ...(definition.columns ?? []).map((name) => columns[name])]
    .filter((value) => value !== null)
    .map((value) => (typeof value === "string" ? value : JSON.stringify(value)));
  return element(
    "li",
    {},
    element("span", { className: "quiet" }, rank),
    element("div", {}, element("p", {}, texts[0]), quiet([`key ${key}`, ...texts.slice(1)].join(" · "))),
    element("div", { className: "score" }, score.toFixed(4), movement),
  );
}

function branch(report, declared) {
  const note = report.reason ?? `${report.candidates} candidates · ${millis(report.millis)}`;
  return element(
    "div",
    { className: "branch" },
    element("strong", {}, `${report.name} `),
    badge(report.status),
    element("span", { className: "quiet" }, note),
    declared?.sql && element("pre", {}, declared.sql),
  );
}

function edit(retriever) {
  $("editor-title").textContent = retriever ? `Edit ${retriever.name}` : "New retriever";
  $("editor-name").value = retriever?.name ?? "";
  $("editor-name").readOnly = Boolean(retriever);
  // jsonb forgets the order of keys, so they are put back in the template's.
  const definition = retriever?.definition ?? TEMPLATE;
  const ordered = Object.fromEntries(Object.keys(TEMPLATE).map((key) => [key, undefined]));
  $("definition").value = JSON.stringify({ ...ordered, ...definition }, null, 2);
  showPane("editor");
}

async function save() {
  const name = $("editor-name").value;
  const definition = parseExactly($("definition").value);
  // Saving replaces, so a new retriever must not take a name that is in use.
  const isFree = () => api("detail", `/${encodeURIComponent(name)}`).then(() => false, (error) => error.status === 404);
  if (!$("editor-name").readOnly && !(await isFree())) throw new Error("That name is taken. Choose another.");
  await api("change", "", { name, definition });
  await refreshList();
  await open(name);
}

async function mark(action, body) {
  const { name, revision } = shown;
  const changed = await api("change", `/${name}/${action}`, body ? { ...body, revision } : {});
  if (shown?.name === name) {
    shown = changed;
    showStatus();
  }
  await refreshList();
}

// A link may carry the token in its fragment, which browsers never send.
function start() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname);
  const token = linked ?? sessionStorage.token;
  return token ? signIn(token) : signOut();
}

$("sign-in").onsubmit = handled(() => signIn($("token").value.trim().replace(/^Bearer\s+/i, "")));
$("sign-out").onclick = () => signOut();
$("search").oninput = handled(refreshList);
$("new").onclick = handled(() => edit(null));
$("edit").onclick = handled(() => edit(shown));
$("cancel").onclick = handled(() => showPane(shown && "detail"));
$("editor").onsubmit = handled(save);
$("try").onsubmit = handled(run);
$("certify").onclick = handled(() => mark("certify", { status: "CERTIFIED" }));
$("deprecate").onclick = handled(() => mark("certify", { status: "DEPRECATED" }));
$("decertify").onclick = handled(() => mark("decertify"));
onhashchange = handled(start);
handled(start)();
