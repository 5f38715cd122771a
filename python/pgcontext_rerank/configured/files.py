"""Reading a TOML file of searches and retrievers. A mistake names its key, and the likely mend."""

import difflib
import json
import tomllib
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from referencing import Registry, Resource

from pgcontext_engine import limits

from ..errors import InvalidArgument, RerankError
from . import entries
from .library import Configured

MAX_BYTES = 4 * limits.MIB
READERS = {"searches": entries.search, "retrievers": entries.retriever}
TYPES = {
    "string": 'a string in quotes, as in "body"',
    "array": 'an array, as in ["title", "body"]',
    "object": "a table",
    "integer": "a whole number, with no quotes",
    "number": "a number, with no quotes",
    "boolean": "true or false, with no quotes",
}
#: What people write, for keys whose spelling does not show what was meant.
MEANT = {
    "table": "source_table",
    "collection": "source_table",
    "source": "text_columns",
    "text": "text_columns",
    "key": "key_columns",
    "filters": "filter_columns",
    "top_n": "max_rows",
}


def load(path: Path) -> Configured:
    document = _parse(path)
    if error := next(iter(sorted(_validator().iter_errors(document), key=_urgency)), None):
        key, problem, mend = _explain(error)
        raise InvalidArgument(f"{path}: {key} {problem}", mend)
    if both := document.get("searches", {}).keys() & document.get("retrievers", {}).keys():
        raise InvalidArgument(
            f"{path}: {min(both)} is both a search and a retriever", "Rename one."
        )
    found = []
    for section, read in READERS.items():
        for name, settings in document.get(section, {}).items():
            try:
                found.append(read(name, settings, path.parent))
            except RerankError as error:
                raise type(error)(f"{path}: in {section}.{name}, {error}", error.hint) from None
    if not found:
        raise InvalidArgument(f"{path} defines nothing", "Add a table such as [searches.help].")
    return Configured(found, document.get("max_rows", limits.DEFAULT_MAX_ROWS))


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


def _validator() -> Draft202012Validator:
    folder = files("pgcontext_rerank") / "schemas"
    schemas = {
        name: json.loads((folder / name).read_bytes()) for name in ("config.json", "retriever.json")
    }
    resources = [(name, Resource.from_contents(schema)) for name, schema in schemas.items()]
    return Draft202012Validator(
        schemas["config.json"], registry=Registry().with_resources(resources)
    )


def _urgency(error: ValidationError) -> tuple[bool, int]:
    """A misspelt key also makes a required one seem missing, so it comes first."""
    return error.validator != "additionalProperties", len(error.absolute_path)


def _explain(error: ValidationError) -> tuple[str, str, str]:
    """jsonschema's own messages quote whole values, and suggest nothing."""
    place = list(error.absolute_path)
    rule: Any = error.validator_value
    schema: Any = error.schema
    given: Any = error.instance
    if "propertyNames" in error.absolute_schema_path:
        return _key([*place, given]), "is not a valid name", schema["description"]
    if error.validator == "additionalProperties":
        known = list(schema["properties"])
        unknown = next(key for key in given if key not in known)
        meant = MEANT[unknown] if MEANT.get(unknown) in known else unknown
        return _key([*place, unknown]), "is not a known key", _suggest(meant, known, "keys")
    if error.validator == "required":
        missing = next(key for key in rule if key not in given)
        return _key([*place, missing]), "is missing", "Add it."
    if error.validator == "type":
        wanted = " or ".join(TYPES[each] for each in ([rule] if isinstance(rule, str) else rule))
        is_named = len(place) == 2 and place[0] in READERS
        mend = (
            f"Put the keys under a name, as in [{place[0]}.help]."
            if is_named
            else f"Write {wanted}."
        )
        return _key(place), "is of the wrong type", mend
    if error.validator == "enum":
        return _key(place), "is not a known value", _suggest(str(given), rule, "values")
    return (
        _key(place),
        "is not allowed as it is",
        f"The schema asks for {error.validator} = {json.dumps(rule)}.",
    )


def _suggest(given: str, known: list[str], noun: str) -> str:
    by_lower = {each.lower(): each for each in known}
    if close := difflib.get_close_matches(given.lower(), by_lower, 1):
        return f"Did you mean {by_lower[close[0]]}?"
    return f"The {noun} here are: {', '.join(known)}."


def _key(place: Iterable[str | int]) -> str:
    steps = (f"[{each}]" if isinstance(each, int) else f".{each}" for each in place)
    return "".join(steps).removeprefix(".") or "the file"
