"""A BEIR folder with a fixed first stage, such as SciFact."""

import json
import math
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import click

from pgcontext_rerank.evaluation import datasets

folder_argument = click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


WORKLOADS = {"First 350 characters": 350, "Whole abstracts": None}


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+", text.lower()))


def with_typo(question: str, df: Mapping[str, int] = {}) -> str:
    """Make one letter wrong, missing, added or swapped, in the rarest word or else the longest."""
    chance, words = (
        random.Random(question),
        re.findall(r"\b[A-Za-z][a-z]{3,}\b", question) or [question],
    )
    word = min(words, key=lambda each: (df.get(each.lower()) or math.inf, -len(each)))
    at, letter = chance.randrange(len(word) - 1), chance.choice(string.ascii_lowercase)
    head, first, second, tail = word[:at], word[at], word[at + 1], word[at + 2 :]
    middle = chance.choice([letter + second, second, letter + first + second, second + first])
    return question.replace(word, head + middle + tail, 1)


class Data:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.queries = datasets.load(folder)
        with (folder / "corpus.jsonl").open(encoding="utf-8") as lines:
            self.corpus = {
                row["_id"]: (row["title"], row["text"]) for row in map(json.loads, lines)
            }

    def text(self, key: str) -> str:
        return "\n".join(self.corpus[key])

    def document_frequencies(self) -> Counter[str]:
        return Counter(word for key in self.corpus for word in _words(self.text(key)))

    def first_stage(self, depth: int) -> dict[str, list[str]]:
        """Each query's best keys in the folder's bm25.top100.trec, or else by shared rare words."""
        if not (self.folder / "bm25.top100.trec").exists():
            return self._by_shared_words(depth)
        run = defaultdict(list)
        for line in (self.folder / "bm25.top100.trec").read_text().splitlines():
            query, _, key, rank, *_ = line.split()
            run[query].append((int(rank), key))
        return {query: [key for _, key in sorted(found)[:depth]] for query, found in run.items()}

    def _by_shared_words(self, depth: int) -> dict[str, list[str]]:
        words = {key: _words(self.text(key)) for key in self.corpus}
        counts = Counter(word for each in words.values() for word in each)

        def best(query: set[str]) -> list[str]:
            return sorted(
                words, key=lambda key: -sum(1 / counts[each] for each in sorted(query & words[key]))
            )

        return {query.id: best(_words(query.text))[:depth] for query in self.queries}

    def workload(
        self, chars: int | None, count: int
    ) -> list[tuple[datasets.Query, list[str], list[str]]]:
        """The first queries, each with the keys and texts of its 50 candidates."""
        first_stage = self.first_stage(50)
        return [
            (
                query,
                first_stage[query.id],
                [self.text(key)[:chars] for key in first_stage[query.id]],
            )
            for query in self.queries[:count]
        ]
