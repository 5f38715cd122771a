// Renders a result: its rows, how each was ranked, and any warnings.

import { badge, pluralize, element, muted } from "./dom.js";

const FAILURES = {
  unavailable: "is unavailable",
  timeout: "took too long",
  disabled: "is switched off",
};
const INCOMPLETE_REASONS = {
  branch_failed: "a branch failed",
  branch_skipped: "a branch was skipped",
  filtered_after_limit: "the filter removed rows that a branch had already cut to its LIMIT. Put ${filter} in that branch",
  approximate: "a branch used an approximate index",
  not_embedded: "some rows have no vector yet, so only their words were searched. Run pgcontext-rerank embed",
  no_searchable_word: "the question has only words that are too common to search for",
  text_too_long: "some texts are so long that only their start was searched",
  rows_changed: "some rows changed while they were ranked, and are left out",
};

const millis = (value) => `${value < 10 ? value.toFixed(1) : Math.round(value)} ms`;
const failed = (reason) => FAILURES[reason] ?? `failed (${reason})`;

/** Returns the sections. `first` has the rows from before reranking, and `markBox` makes a key's checkbox. */
export function results({ definition }, { final, first, count, failure }, markBox) {
  const { rows, rerank } = final;
  const before = new Map(rerank.applied ? first.map(({ key, rank }) => [key, rank]) : []);
  const item = (each, place) => resultRow(each, place, definition.columns ?? [], markBox);
  const dropped = rerank.applied ? first.slice(0, count).filter(({ key }) => !rows.some((each) => each.key === key)) : [];
  const blend = definition.rerank?.blend;
  const blending = blend === undefined ? "" : ` A score is the reranker's log-odds, plus ${blend} times what the branches gave.`;
  const reranking = rerank.applied && `${rerank.model} read ${pluralize(rerank.candidates, "row")} in ${millis(rerank.millis)}.${blending}`;
  const nothing = rerank.applied ? "No row reached min_score." : final.complete ? "Nothing matched." : "Nothing was found.";
  return [
    ...warnings(final, failure).map((text) => element("p", { className: "warning" }, text)),
    section("found", rerank.applied ? "Reranked" : "Found", rows.length ? reranking : nothing,
      rows.map((each) => item(each, [each.rank, rerank.applied && movement(before.get(each.key), each.rank, first.length)]))),
    dropped.length > 0 && section("dropped", "Dropped out", `These were among the first ${count} before reranking.`,
      dropped.map((each) => item(each, element("span", { className: "quiet" }, `was ${each.rank}`)))),
    section("branches", "Branches", `Revision ${final.revision} · trace ${final.trace_id}`,
      final.branches.map((report, index) => branch(report, definition.branches[index]))),
  ].filter(Boolean);
}

function warnings({ status, degraded_reason: cause, rerank, complete, incomplete_reason: incompleteReason, branches }, failure) {
  const causes = branches.filter(({ reason }) => reason).map(({ name, reason }) => ` Branch ${name}: ${reason}.`);
  return [
    failure && `A caller would get this error, so these are the first stage's rows. ${failure.message}`,
    status === "degraded_reranker" && `Not reranked: the reranker ${failed(rerank.reason)}. This is the first stage's order.`,
    status === "degraded_embedder" && `Not searched by meaning: the embedder ${failed(cause)}.`,
    !complete && `Rows may be missing: ${INCOMPLETE_REASONS[incompleteReason] ?? incompleteReason}.${causes.join("")}`,
  ].filter(Boolean);
}

function section(id, title, note, items) {
  return element("section", { id }, element("h2", {}, title), note && muted(note), element("ol", {}, items));
}

function movement(was, rank, known) {
  if (was === rank) return null;
  const [className, text] = was < rank ? ["down", `↓ ${rank - was}`] : ["up", was ? `↑ ${was - rank}` : "↑"];
  const title = was ? `It was ${was} before reranking` : `It was not among the first ${known} before reranking`;
  return element("span", { className, title, ariaLabel: title }, text);
}

function resultRow({ key, score, passage, passage_start: start, columns, contributions, reranker_score: rerankerScore, truncated }, place, names, markBox) {
  const values = names
    .filter((name) => columns[name] !== null)
    .map((name) => [name, typeof columns[name] === "string" ? columns[name] : JSON.stringify(columns[name])]);
  const text = passage === undefined ? values.shift()?.[1] : `${start ? "…" : ""}${passage}`;
  const shares = contributions.map((each) => `${each.profile} #${each.rank} +${each.contribution.toFixed(3)}`);
  const facts = [`score ${score.toFixed(3)}`, ...shares, typeof rerankerScore === "number" && `reranker ${rerankerScore.toPrecision(2)}`, truncated && "only its start was ranked"];
  return element(
    "li",
    {},
    element("div", { className: "place" }, place),
    element(
      "div",
      {},
      element("p", { className: "passage" }, text),
      muted([`key ${key}`, ...values.map(([name, value]) => `${name}: ${value}`)].join(" · ")),
      element("div", { className: "shares" }, facts.filter(Boolean).map((fact) => element("span", {}, fact))),
    ),
    markBox && markBox(key),
  );
}

function branch(report, declared) {
  const note = report.reason ?? `${pluralize(report.candidates, "row")} in ${millis(report.millis)}`;
  return element(
    "li",
    {},
    element("strong", {}, `${report.name} `),
    badge(report.status),
    element("span", { className: "quiet" }, note),
    declared.sql && element("pre", {}, declared.sql),
  );
}
