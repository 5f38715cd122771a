"""Reads a TOML file of searches and retrievers. The engine validates each of them."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgcontext_engine import limits, values
from pgcontext_engine.errors import invalid
from pgcontext_engine.retrievers.lookup import check_name

from ...errors import InvalidArgument, RerankError, translated
from . import entries
from .backend import StandaloneBackend
from .entries import Entry

MAX_BYTES = 4 * limits.MIB
READERS = {"searches": entries.search, "retrievers": entries.retriever}


def load(path: Path) -> StandaloneBackend:
    document = _parse(path)
    found: dict[str, Entry] = {}
    with _error_prefix(f"{path}: "), translated():
        values.Fields(document, "the file", (), "searches retrievers max_rows")
        max_rows = document.get("max_rows", limits.DEFAULT_MAX_ROWS)
        max_rows = values.integer(max_rows, "max_rows", 1, limits.BRANCH_ROWS)
        for section, read in READERS.items():
            named = document.get(section, {})
            if not (isinstance(named, dict) and all(isinstance(v, dict) for v in named.values())):
                hint = f"Put them under one, as in [{section}.help]."
                raise invalid(f"{section} has keys under no name", hint)
            for name, given in named.items():
                if check_name(name, f"{section}.{name}") in found:
                    raise invalid(f"{name} is both a search and a retriever", "Rename one.")
                with _error_prefix(f"in {section}.{name}, "):
                    found[name] = read(name, given, path.parent)
    if not found:
        raise InvalidArgument(f"{path} defines nothing", "Add a table such as [searches.help].")
    return StandaloneBackend(list(found.values()), max_rows)


@contextmanager
def _error_prefix(prefix: str) -> Iterator[None]:
    try:
        yield
    except RerankError as error:
        raise type(error)(f"{prefix}{error}", error.hint) from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InvalidArgument(f"{path} is larger than {MAX_BYTES} bytes", "Split it.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InvalidArgument(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise InvalidArgument(f"{path} is not in UTF-8", "Save it with that encoding.") from None
    except (ValueError, RecursionError) as error:
        hint = (
            "Strings need straight quotes, and spaces must be plain ones. "
            "Put SQL, and anything with a backslash, between ''' and '''."
        )
        raise InvalidArgument(f"{path} is not valid TOML: {error}", hint) from None
