"""A retriever's typed parameters: their declarations, and the arguments for them."""

import re
from decimal import Decimal
from typing import Any

from .. import limits, values
from ..errors import invalid

TYPES = ("STRING", "INT", "NUMBER", "BOOL", "VECTOR", "IDENT", "STRING[]", "INT[]", "NUMBER[]")
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,62}")

#: A value for each parameter, or None.
Arguments = dict[str, Any]


class Parameter:
    def __init__(self, document: object, field: str) -> None:
        optional = "required default description values dimensions"
        given = values.Fields(document, field, ["name", "type"], optional)
        self.name = given.get("name", None, checked_name)
        self.type = given.get("type", None, values.choice, TYPES)
        self.required = given.get("required", False, values.boolean)
        given.optional("description", values.description)
        self.values = given.get("values", [], values.names, limits.IDENTIFIERS)
        is_identifier = self.type == "IDENT"
        if (is_identifier and not self.values) or ("values" in given.fields and not is_identifier):
            problem = "is required for an IDENT, and not allowed otherwise"
            raise invalid(f"{field}.values {problem}", "List its identifiers.")
        self.dimensions = given.optional("dimensions", values.integer, 1, limits.DIMENSIONS)
        if self.dimensions and self.type != "VECTOR":
            raise invalid(f"{field}.dimensions is for a VECTOR", "Leave it out.")
        self.default = given.optional("default", self.read)
        if self.required and self.default is not None:
            raise invalid(f"{field} is required but has a default", "Keep one of the two.")

    def read(self, value: object, field: str) -> Any:
        if self.type.endswith("[]"):
            given = values.array(value, field, limits.ARRAY_ENTRIES)
            return [_scalar(self.type[:-2], each, f"each of {field}") for each in given]
        if self.type == "IDENT":
            return values.choice(value, field, self.values)
        if self.type != "VECTOR":
            return _scalar(self.type, value, field)
        given = values.array(value, field, limits.DIMENSIONS)
        vector = [values.number(each, f"each of {field}") for each in given]
        has_right_size = vector and self.dimensions in (None, len(vector))
        if not has_right_size or max(map(abs, vector)) > limits.FLOAT4:
            raise invalid(
                f"{field} is not a valid vector",
                f"Give {self.dimensions or 'some'} numbers that fit a real.",
            )
        return vector


#: A retriever's parameters, by name.
Declarations = dict[str, Parameter]


def vector_names(parameters: Declarations) -> list[str]:
    return [name for name, each in parameters.items() if each.type == "VECTOR"]


def _scalar(kind: str, value: object, field: str) -> object:
    if kind == "STRING":
        return values.scalar_text(values.string(value, field, limits.QUERY_BYTES), field)
    if kind == "INT":
        return values.integer(value, field, -limits.INT64 - 1)
    return values.number(value, field) if kind == "NUMBER" else values.boolean(value, field)


def _coerce(kind: str, value: object, field: str) -> object:
    """Accept what agents and JavaScript send: quoted numbers, unquoted codes, or a scalar for a list."""
    if kind.endswith("[]") or kind == "VECTOR":
        if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
            value = values.parse(value, field, limits.LARGE_JSON)
        if kind == "VECTOR":
            return value
        items = value if isinstance(value, list) else [value]
        return [_coerce(kind[:-2], each, field) for each in items]
    if kind == "STRING" and type(value) in (int, Decimal):
        return values.scalar_text(value, field)
    if kind in ("INT", "NUMBER") and isinstance(value, str) and JSON_NUMBER.fullmatch(value):
        return Decimal(value)
    if kind == "BOOL" and value in ("true", "false"):
        return value == "true"
    return value


def checked_name(value: object, field: str) -> str:
    if not isinstance(value, str) or not NAME.fullmatch(value):
        raise invalid(
            f"{field} is not a valid name", "Use up to 63 letters, digits and underscores."
        )
    return value


def read_arguments(parameters: Declarations, document: object) -> Arguments:
    """Return each parameter's value: its argument, else its default, else None."""
    hint = f"The parameters are: {', '.join(parameters) or 'none'}."
    given = {} if document is None else document
    if not isinstance(given, dict):
        raise invalid("args must be a JSON object", hint)
    for name in given.keys() - parameters.keys():
        # Anything that does not look like a name may be a misplaced value, so it is not quoted.
        shown = f'argument "{name}"' if NAME.fullmatch(name) else "an argument"
        raise invalid(f"{shown} is not a parameter of this retriever", hint)
    arguments = {}
    for name, parameter in parameters.items():
        if given.get(name) is not None:
            field = f'argument "{name}"'
            arguments[name] = parameter.read(_coerce(parameter.type, given[name], field), field)
        elif parameter.required:
            raise invalid(f'argument "{name}" is required', hint)
        else:
            arguments[name] = parameter.default
    return arguments
