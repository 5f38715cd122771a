"""Reading a file of queries or judgments as text, lines or JSON values."""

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
    """A file is invalid. The message gives the file, line and cause, but quotes no query."""


class TextFile(NamedTuple):
    path: Path
    content: str

    def line(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def starts_with(self, pattern: str) -> bool:
        return bool(re.match(rf"\s*(?:{pattern})", self.content))

    @property
    def is_json(self) -> bool:
        """Return whether the file looks like JSON, valid or not. A CSV cell may start with "["."""
        return self.starts_with(r"\{|\[\s*[]{]|//|```json")

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yield each line with its location, skipping blank lines and comments."""
        for number, line in enumerate(self.content.split("\n"), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                yield self.line(number), line.strip()

    def json_values(self, **options: Any) -> Iterator[tuple[str, Any]]:
        """Yield each value with its location, from consecutive JSON values or from an array."""
        decoder = json.JSONDecoder(object_pairs_hook=_unique_members, **options)
        number, offset, end = 1, 0, 0
        while start := NOT_SPACE.search(self.content, end):
            number += self.content.count("\n", offset, start.start())
            offset = start.start()
            try:
                value, end = decoder.raw_decode(self.content, offset)
            except json.JSONDecodeError as error:
                raise BadDataset(f"{self.line(error.lineno)}: this is not valid JSON") from None
            except KeyError:
                raise BadDataset(f"{self.line(number)}: a JSON object repeats a name") from None
            except (ValueError, RecursionError):
                raise BadDataset(f"{self.line(number)}: this JSON is too deep or long") from None
            if isinstance(value, list):
                yield from ((f"{self.path}, entry {n}", each) for n, each in enumerate(value, 1))
            else:
                yield self.line(number), value


def read(path: Path, encoding: str) -> TextFile:
    too_large = BadDataset(f"{path} holds more than {MAX_FILE_BYTES} bytes")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_large
        with opener(path, "rt", encoding=encoding) as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BadDataset(f"{path} is not a complete gzip file") from None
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
    return TextFile(path, content.removeprefix("\ufeff"))


def _unique_members(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, raising KeyError for a repeated name instead of keeping the last."""
    found = dict(members)
    if len(found) < len(members):
        raise KeyError
    return found
