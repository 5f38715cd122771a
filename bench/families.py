"""The worker beside sentence-transformers, for a model of each family at its real size."""

from collections.abc import Callable
from pathlib import Path
from unittest import mock

import click

from pgcontext_worker import importing, manifest
from pgcontext_worker.importing import quantization
from tools import models, random_models
from tools.cluster import ROOT

from . import engines
from .data import Data, folder_argument

UNTRAINED: dict[str, Callable[[Path], Path]] = {
    "ettin": lambda folder: random_models.modular(folder, **random_models.ETTIN),
    "gte": lambda folder: random_models.classifier(folder, "modernbert", trained_encoder=True),
}


def untrained(name: str) -> tuple[str, Path]:
    """A random head ranks nothing, so `import` has nothing to judge int8 by. It is told to take it."""
    folder = ROOT / ".cache/untrained" / name
    source = str(UNTRAINED[name](folder / "source"))
    options = importing.ImportOptions("int8", None, None, None, {})
    with mock.patch.object(quantization, "logits_match", return_value=True):
        return source, importing.import_model(source, folder, name, 1, options, click.echo)


@click.command(help=__doc__)
@folder_argument
@click.option("--queries", "count", default=3)
@click.option("--candidates", default=10)
def main(folder: Path, count: int, candidates: int) -> None:
    work = Data(folder).workload(None, count)
    for name in ("roberta", "electra", *UNTRAINED):
        if name in UNTRAINED:
            source, path = untrained(name)
        else:
            source = random_models.PUBLISHED[name]
            path = models.imported(source)
        with engines.worker(path) as ours, engines.peer("sentence-transformers", source) as theirs:
            seconds = [0.0, 0.0]
            for engine in (ours, theirs):
                engine.score("warm", ["up"])
            for query, _, texts in work:
                for index, engine in enumerate((ours, theirs)):
                    seconds[index] += engine.timed(query.text, texts[:candidates])[1]
        click.echo(
            f"{name} in {manifest.load(path)['precision']}: {count * candidates / seconds[0]:.1f} pairs a second, "
            f"{seconds[1] / seconds[0]:.1f}× sentence-transformers"
        )


if __name__ == "__main__":
    main()
