"""Summing up trials: each stage's figures, how the stages compare, and which to keep."""

import statistics
from collections import Counter
from dataclasses import dataclass

import numpy as np

from . import metrics
from .metrics import NEGLIGIBLE, Comparison
from .trials import Stage, Subject

MOVERS = 10
KINDS = {"keyword": "Keywords", "vector": "Vectors"}


@dataclass
class Run:
    name: str
    depth: int
    quality: dict[str, float] | None
    empty_share: float
    degraded_share: float
    p50_millis: float | None
    p95_millis: float | None
    #: Of each query that is measured.
    ndcg_by_query: list[float]
    #: Its nDCG@10 against that of the run of this name.
    compared_with: str | None = None
    comparison: Comparison | None = None

    @property
    def ndcg(self) -> float:
        return self.quality["ndcg"] if self.quality else 0

    def against(self, other: "Run") -> Comparison:
        return metrics.compare(np.subtract(self.ndcg_by_query, other.ndcg_by_query).tolist())

    def compare_with(self, other: "Run") -> None:
        self.compared_with, self.comparison = other.name, self.against(other)


@dataclass(frozen=True)
class Mover:
    query_id: str
    query: str
    before: float
    after: float


@dataclass(frozen=True)
class Evaluation:
    retriever: str
    revision: int
    role: str
    queries: int
    #: Queries that got a degraded answer. No quality or latency figure includes them.
    counted_apart: int
    #: That of the last run.
    verdict: str
    #: The name of the stage to keep.
    keep: str | None
    #: What the runs are compared with: each branch by itself, or the other retriever.
    baselines: list[Run]
    #: All branches together, and then each depth of reranking.
    runs: list[Run]
    gained: list[Mover]
    lost: list[Mover]
    notes: list[str]

    @property
    def stages(self) -> list[Run]:
        """From the simplest on."""
        return self.baselines + self.runs


def sum_up(subject: Subject, other: Subject | None, role: str) -> Evaluation:
    """Every run is measured on the same queries, so that the figures compare."""
    subjects = [subject, other] if other else [subject]
    by_query = zip(*(each for one in subjects for each in one.trials.values()), strict=True)
    failures = [next(filter(None, (each.failure for each in row)), None) for row in by_query]
    sound = [n for n, failure in enumerate(failures) if not failure]
    if other:
        baselines = [_run(other.name, other, Stage(other.depth), sound)]
        runs = [_run(subject.name, subject, Stage(subject.depth), sound)]
    else:
        baselines, runs = _stages(subject, sound)
    before = max(baselines, key=lambda each: each.ndcg, default=None)
    for run in runs:
        if before:
            run.compare_with(before)
        before = runs[0]
    stages, last = baselines + runs, runs[-1]
    movers = _movers(subject, sound, stages)
    notes = [
        f"{each.name}: {note}" if other else note for each in subjects for note in _notes(each)
    ]
    verdict = last.comparison.verdict if last.comparison else "not compared"
    return Evaluation(
        retriever=subject.name,
        revision=subject.revision,
        role=role,
        queries=len(failures),
        counted_apart=len(failures) - len(sound),
        verdict=verdict if sound else "nothing measured",
        keep=_to_keep(stages).name if sound and len(stages) > 1 and not other else None,
        baselines=baselines,
        runs=runs,
        gained=[each for each in movers[:MOVERS] if each.after > each.before],
        lost=[each for each in movers[: -MOVERS - 1 : -1] if each.after < each.before],
        notes=[*_failure_notes(failures), *notes],
    )


def _stages(subject: Subject, sound: list[int]) -> tuple[list[Run], list[Run]]:
    whole = subject.trials[Stage(0)]
    ran = [name for name in subject.branches if any(each.has_run(name) for each in whole)]
    titles = [KINDS[name] if subject.branches[name] == name else f"Branch {name}" for name in ran]
    if len(ran) > 1:
        first = "Both" if len(ran) == 2 else "All branches"
        alone = [
            _run(title, subject, Stage(0, name), sound)
            for name, title in zip(ran, titles, strict=True)
        ]
    else:
        first, alone = titles[0] if ran and subject.branches[ran[0]] else "First stage", []
    reranked = [each for each in subject.trials if each.depth]
    runs = [
        _run(f"Reranked {each.depth}" if reranked[1:] else "Reranked", subject, each, sound)
        for each in reranked
    ]
    return alone, [_run(first, subject, Stage(0), sound), *runs]


def _run(name: str, subject: Subject, stage: Stage, sound: list[int]) -> Run:
    trials = subject.trials[stage]
    measures = [metrics.measure(trials[n].keys, subject.queries[n].grades) for n in sound]
    names = measures[0] if measures else {}
    means = {key: statistics.fmean(each[key] for each in measures) for key in names}
    millis = [each for each in (trials[n].millis for n in sound) if each is not None]
    return Run(
        name=name,
        depth=stage.depth,
        quality=means or None,
        empty_share=statistics.fmean(not each.keys and not each.failure for each in trials),
        degraded_share=statistics.fmean(bool(each.failure) for each in trials),
        p50_millis=float(np.percentile(millis, 50)) if millis else None,
        p95_millis=float(np.percentile(millis, 95)) if millis else None,
        ndcg_by_query=[each["ndcg"] for each in measures],
    )


def _to_keep(stages: list[Run]) -> Run:
    """The simplest that is about as good as the best, and better than all that are simpler."""
    best = max(stages, key=lambda each: each.ndcg)
    return next(
        run
        for position, run in enumerate(stages)
        if best.ndcg - run.ndcg < NEGLIGIBLE
        and all(run.ndcg > simpler.ndcg for simpler in stages[:position])
        and best.against(run).verdict != "better"
    )


def _movers(subject: Subject, sound: list[int], stages: list[Run]) -> list[Mover]:
    """In the last comparison, from the greatest gain to the greatest loss."""
    last = stages[-1]
    before = next((each for each in stages if each.name == last.compared_with), last)
    changes = zip(sound, before.ndcg_by_query, last.ndcg_by_query, strict=True)
    movers = [Mover(subject.queries[n].id, subject.queries[n].text, *rest) for n, *rest in changes]
    return sorted(movers, key=lambda each: each.before - each.after)


def _failure_notes(failures: list[str | None]) -> list[str]:
    return [
        f"{count} of {len(failures)} queries got a degraded answer, and are counted apart: {cause}. "
        "`pgcontext-rerank doctor` may say more."
        for cause, count in Counter(filter(None, failures)).most_common()
    ]


def _notes(subject: Subject) -> list[str]:
    trials = next(iter(subject.trials.values()))
    total = len(trials)
    skipped = Counter(
        (each.name, each.reason)
        for trial in trials
        for each in trial.branches
        if each.status == "skipped"
    )
    notes = [
        f'The branch "{name}" was skipped for {count} of {total} queries, so their figures are '
        f"without it: {reason}. Give that with --query-args or --args."
        for (name, reason), count in skipped.items()
    ]
    reasons = Counter(each.incomplete_reason for each in trials if not each.failure)
    notes += [
        f"For {count} of {total} queries, rows that match may have been missed: {reason}."
        for reason, count in reasons.items()
        if reason not in (None, "branch_skipped")
    ]
    if hopeless := sum(max(each.grades.values()) <= 0 for each in subject.queries):
        notes.append(f"{hopeless} of {total} queries have no relevant row, and so score 0.")
    return notes + subject.notes
