"""Getting the text of a file of queries or judgments, and its lines or JSON values."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MAX_FILE_BYTES = 256 * 1024 * 1024
NOT_SPACE = re.compile(r"\S")


class BadDataset(Exception):
    """The message names the file, the line and the cause, but quotes no query."""


class File(NamedTuple):
    path: Path
    content: str

    def line(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def starts_with(self, pattern: str) -> bool:
        return bool(re.match(rf"\s*(?:{pattern})", self.content))

    @property
    def is_json(self) -> bool:
        """Or meant to be. A table's first cell may also start with a bracket."""
        return self.starts_with(r"\{|\[\s*[]{]|//|```json")

    def lines(self) -> Iterator[tuple[str, str]]:
        """Each with its place, but for blank ones and comments."""
        for number, line in enumerate(self.content.split("\n"), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                yield self.line(number), line.strip()

    def json_values(self, **options: Any) -> Iterator[tuple[str, Any]]:
        """Each with its place. They stand one after another, or in an array."""
        decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, **options)
        number, counted, end = 1, 0, 0
        while start := NOT_SPACE.search(self.content, end):
            number += self.content.count("\n", counted, start.start())
            counted = start.start()
            try:
                value, end = decoder.raw_decode(self.content, counted)
            except json.JSONDecodeError as error:
                raise BadDataset(f"{self.line(error.lineno)}: this is not valid JSON") from None
            except KeyError:
                raise BadDataset(f"{self.line(number)}: a JSON object has a name twice") from None
            except (ValueError, RecursionError):
                raise BadDataset(f"{self.line(number)}: this JSON is too deep or long") from None
            if isinstance(value, list):
                yield from ((f"{self.path}, entry {n}", each) for n, each in enumerate(value, 1))
            else:
                yield self.line(number), value


def read(path: Path, encoding: str) -> File:
    too_large = BadDataset(f"{path} holds more than {MAX_FILE_BYTES} bytes")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_large
        with opener(path, "rt", encoding=encoding) as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BadDataset(f"{path} is not a whole gzip file") from None
    except OSError as error:
        raise BadDataset(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeError, LookupError):
        content = "\0"
    if len(content) > MAX_FILE_BYTES:
        raise too_large
    if "\0" in content:
        raise BadDataset(
            f"{path} is not {encoding.removesuffix('-sig')} text: save it as CSV UTF-8, "
            "or give its --encoding, such as cp1252 or utf-16"
        )
    return File(path, content.removeprefix("\ufeff"))


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would keep only the last of them."""
    found = dict(members)
    if len(found) < len(members):
        raise KeyError
    return found
