"""Trying a SQL branch before anyone runs it. No value is bound, so a message can quote only SQL."""

from ..errors import DatabaseError, invalid
from ..session import Parameters, qualified, timed_step
from ..sources import datatypes
from ..sources.binding import Binding
from ..sources.datatypes import DataType
from . import placeholders
from .definition import Definition, SqlBranch
from .parameters import Arguments

HINT = "It must be one SELECT that returns the key's columns, and optionally a number as the score."
# The outer join makes one row of NULLs, which has the branch's names and types. No row is read.
OUTPUTS = qualified("""
    WITH nulls AS (
        SELECT b.*, NULL::pg.float8 FROM (SELECT) one LEFT JOIN (SELECT * FROM (\n{sql}\n) b LIMIT 0) b ON true)
    SELECT ARRAY(SELECT pg.json_object_keys(pg.to_json(nulls.*)) FROM nulls) AS names,
           (SELECT ARRAY[{types}]::pg.oid[]::pg.text[] FROM nulls b ({aliases})) AS types""")


def parse_error(
    binding: Binding, definition: Definition, branch: SqlBranch, deadline: float | None
) -> DatabaseError | None:
    session = binding.host.session
    statement = placeholders.compose(
        session, definition, branch, _samples(definition), None, binding.key, is_check=True
    )
    try:
        timed_step(session, deadline, statement._replace(use="only_parsed"))
    except DatabaseError as error:
        return error
    return None


def require_key_and_score(binding: Binding, definition: Definition, branch: SqlBranch) -> None:
    """Any text parses as a key or as a score, and then fails at each call."""
    try:
        *keys, (score, score_type) = _outputs(binding, definition, branch)
    except DatabaseError:
        return  # It does not parse, which `parse_error` tells, or its editor may not run it.
    for (name, kind), wanted, wanted_type in zip(
        keys, binding.key.names, binding.key.types, strict=True
    ):
        is_another_column = name != wanted and name in binding.table.columns
        if is_another_column and kind.category != wanted_type.category:
            raise invalid(f'branch "{branch.name}" returns "{name}" in place of "{wanted}"', HINT)
    if score_type.category != datatypes.NUMBER and score_type.name != datatypes.JSONB:
        raise invalid(
            f'branch "{branch.name}" returns "{score}" as its score, which is no number',
            f"{HINT} To get a column with each row, list it in the retriever's columns.",
        )


def _outputs(
    binding: Binding, definition: Definition, branch: SqlBranch
) -> list[tuple[str, DataType]]:
    """The name and type of what stands for each of the key's columns, and for the score."""
    session, parameters = binding.host.session, Parameters()
    aliases = [*binding.key.aliases, "score"]
    sql = OUTPUTS.format(
        sql=placeholders.filled(
            session, parameters, definition, branch, _samples(definition), None, is_check=True
        ),
        types=", ".join(f"pg_catalog.pg_typeof({each})" for each in aliases),
        aliases=", ".join(aliases),
    )
    ((row,),) = session.step(parameters.statement(sql))
    types = [datatypes.lookup(session, int(oid)) for oid in row["types"]]
    return list(zip(row["names"], types, strict=False))


def _samples(definition: Definition) -> Arguments:
    return {
        name: each.values[0] if each.values else None
        for name, each in definition.parameters.items()
    }
