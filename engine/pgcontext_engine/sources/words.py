"""Turning text into words, and finding the column that holds them.

A question must be folded as its column was, so the folding is a stored format. Never change
what FOLDING stands for: add another.
"""

import json
from typing import NamedTuple

from .. import limits
from ..errors import bad_column, bad_state, invalid
from ..session import Parameters, Session, fixed, only_value
from . import lookups, rows
from .binding import Binding
from .catalog import Table

DEFAULT_COLUMN = "search_words"
DEFAULT_LANGUAGE = "english"
FOLDING = 1
MARK = "Made by pgcontext-rerank init. Keep this comment: "

# Accents, and what is invisible. Cyrillic letters keep their marks, which their stemmers need.
MARKS = (
    r"([^\u0400-\u04ff])[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u00ad\u200b-\u200d\ufe00-\ufe0f]+"
)
# Han and kana, which are written without spaces.
UNSPACED = (
    r"[\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f]"
)
ACCENTED = r"\u00c0-\u024f\u1e00-\u1eff"
# Matches every run of characters. Its group is a Latin word with an accent, and what ends that.
ACCENTED_WORD = rf"([A-Za-z]*[{ACCENTED}][A-Za-z{ACCENTED}]*.?)|[A-Za-z]+|[^A-Za-z{ACCENTED}]+"
ACCENTED_CHARS = 20_000
# Folding makes five characters of each unspaced one, which has three bytes, before the second cut.
ALWAYS_SEARCHED_BYTES = limits.SEARCHED_CHARS * 3 // 5
# The parser would keep these within one word, or drop what stands between < and >.
SEPARATORS = "-<>/_"
STEMMED_WITHOUT_ACCENTS = ("english", "simple")

#: Functions, innermost first, each with its arguments after the text.
Steps = list[tuple[str, str]]

# A stored expression has each constant as a list of its bytes. Printing it as SQL would take a lock.
FOLDED_COLUMNS = f"""
    pg_attribute a JOIN pg_attrdef f ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = ANY ($1::oid[]) AND attgenerated = 's' AND atttypid = 'tsvector'::regtype
      AND strpos(adbin::text, ' {" ".join(map(str, SEPARATORS.encode()))} ') > 0"""
# A partition has its table's expression, but not its comment.
DESCRIBE = f"""
    SELECT coalesce(col_description(attrelid, attnum), (
               SELECT col_description(attrelid, attnum) FROM pg_attribute
               WHERE attrelid = pg_partition_root(a.attrelid) AND attname = a.attname)) AS comment,
           ARRAY(SELECT used.attname::text FROM pg_depend
                 JOIN pg_attribute used ON (used.attrelid, used.attnum) = (refobjid, refobjsubid)
                 WHERE (classid, objid, refclassid) = (f.tableoid, f.oid, 'pg_class'::regclass)
                   AND used.attnum <> a.attnum) AS made_from
    FROM {FOLDED_COLUMNS} AND attname = $2::name"""
READ_BY_VIEWS = f"""
    SELECT attname::text AS name FROM {FOLDED_COLUMNS} AND EXISTS (
        SELECT FROM pg_rewrite r JOIN pg_depend ON (classid, objid) = (r.tableoid, r.oid)
        WHERE ev_class = ANY ($1::oid[])
          AND (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum))"""
IS_UNICODE = "SELECT getdatabaseencoding() = 'UTF8'"
LANGUAGE_OID = "SELECT $1::pg_catalog.regconfig::pg_catalog.oid::pg_catalog.int8"


class Recipe(NamedTuple):
    """How text becomes a tsvector."""

    #: A text search configuration, with its schema unless that is pg_catalog.
    language: str
    #: None for a column of the user's own, which is taken to be a plain to_tsvector().
    folding: int | None
    is_unicode: bool

    def foldings(self) -> list[Steps]:
        """Each gives a text to parse. A row's words are those of them all."""
        # Past this length, a tsvector could be too large, and fail the user's INSERT.
        cut = "left", str(limits.SEARCHED_CHARS)
        split = [
            ("translate", f"'{SEPARATORS}', '     '"),
            ("regexp_replace", r"$$([A-Za-z])\.(?=[A-Za-z])$$, $$\1 $$, 'g'"),
        ]
        if not self.is_unicode:
            return [[cut, *split]]
        plain = [
            cut,
            ("pg_catalog.normalize", "'NFKD'"),
            ("regexp_replace", rf"$${MARKS}$$, $$\1$$, 'g'"),
            ("pg_catalog.normalize", "'NFC'"),  # Joins Hangul and voiced kana again.
            *split,
            # Each such character becomes a word, and so does each pair of neighbours.
            ("regexp_replace", rf"$${UNSPACED}+$$, $$ \& $$, 'g'"),
            ("regexp_replace", rf"$${UNSPACED}$$, $$\& \& \&$$, 'g'"),
            cut,
        ]
        if self.language in STEMMED_WITHOUT_ACCENTS:
            return [plain]
        # Other stemmers know an ending by its accents, so those words are also parsed with them.
        accented = [
            cut,
            ("pg_catalog.normalize", "'NFKC'"),
            ("regexp_replace", rf"$${ACCENTED_WORD}$$, $$\1$$, 'g'"),
            *split,
            ("left", str(ACCENTED_CHARS)),
        ]
        return [plain, accented]

    def sql(self, parameters: Parameters, text: str) -> str:
        language = self.language if "." in self.language else f"pg_catalog.{self.language}"
        config, parsed = parameters.bind(language, "pg_catalog.regconfig"), []
        for steps in self.foldings() if self.folding else [[]]:
            folded = f'({text} COLLATE pg_catalog."C")'
            for function, arguments in steps:
                folded = f"pg_catalog.{function.removeprefix('pg_catalog.')}({folded}, {arguments})"
            parsed.append(f"pg_catalog.to_tsvector({config}, {folded})")
        return f"({' OPERATOR(pg_catalog.||) '.join(parsed)})"

    @property
    def comment(self) -> str:
        return MARK + json.dumps(self._asdict())


class Made(NamedTuple):
    """A words column that `init` made."""

    recipe: Recipe
    text_columns: set[str]


class Words(NamedTuple):
    """Where a search finds each row's words. With no column, it parses the text at each call."""

    recipe: Recipe
    column: str | None

    def sql(self, parameters: Parameters, binding: Binding) -> str:
        if self.column:
            return lookups.column(self.column)
        return self.recipe.sql(parameters, rows.text_sql(binding.source.text_columns))


def made(session: Session, table: Table, column: str, lost: Recipe | None = None) -> Made | None:
    """In a view, it is the column of that name in a table beneath.

    It must never pass for a column of the user's own, whose question is not folded.
    `lost` is the recipe to assume if the column no longer has its comment.
    """
    if column not in table.columns:
        return None
    found = []
    for row in session.read_catalog(fixed(DESCRIBE, "oid[] name", table.table_oids, column)):
        if not (recipe := read_comment(row["comment"]) or lost):
            raise bad_state(
                f'column "{column}" lacks the comment that says how its words were made',
                "Run `pgcontext-rerank init` on its table, which puts that there.",
            )
        found.append(Made(recipe, set(row["made_from"])))
    if len({each.recipe for each in found}) > 1:
        raise bad_state(
            f'the tables beneath {table.title} have a column "{column}" for different languages',
            "Leave that column out of the view, or run init on them with one language.",
        )
    return found[0] if found else None


def read_comment(comment: str | None) -> Recipe | None:
    if not (comment and comment.startswith(MARK)):
        return None
    try:
        recipe = Recipe(**json.JSONDecoder().raw_decode(comment, len(MARK))[0])
    except (ValueError, TypeError):
        return None
    return recipe if recipe.folding == FOLDING else None


def new_recipe(session: Session, language: str | None) -> Recipe:
    is_unicode = only_value(session.read_catalog(fixed(IS_UNICODE)))
    return Recipe(language or DEFAULT_LANGUAGE, FOLDING, is_unicode)


def full_name(session: Session, language: str) -> str:
    """A configuration as a Recipe names it, from how the caller does."""
    oid = only_value(session.resolve_names(fixed(LANGUAGE_OID, "regconfig", language)))
    return str(
        only_value(session.read_catalog(fixed("SELECT $1::oid::regconfig::text", "oid", oid)))
    )


def locate(binding: Binding, column: str | None, language: str | None) -> Words:
    """By default, the column that `init` made, if that is of the same text and language."""
    session = binding.host.session
    if column is None and binding.table.is_view:
        # It may have other text under a column's name, such as with a title before it.
        return Words(new_recipe(session, language), None)
    found = made(session, binding.table, column or DEFAULT_COLUMN)
    fits = found and language in (None, found.recipe.language)
    if column is None:
        if found and fits and found.text_columns == set(binding.source.text_columns):
            return Words(found.recipe, DEFAULT_COLUMN)
        return Words(new_recipe(session, language), None)
    if binding.type_of(column).name != "pg_catalog.tsvector":
        raise bad_column(f'column "{column}" is not a tsvector', "Leave it out, or run init.")
    if found and not fits:
        raise invalid(
            f'column "{column}" was made for the language {found.recipe.language}',
            "Leave the language out, or run init again with the other.",
        )
    if found:
        return Words(found.recipe, column)
    if binding.table.is_view:
        _require_own_names(session, binding.table, column)
    return Words(Recipe(language or DEFAULT_LANGUAGE, None, False), column)


def _require_own_names(session: Session, view: Table, column: str) -> None:
    """Under another name, init's words would pass for the user's own."""
    oids = [view.oid, *(each.oid for each in view.dependencies.relations)]
    for row in session.read_catalog(fixed(READ_BY_VIEWS, "oid[]", oids)):
        if row["name"] not in view.columns:
            raise bad_state(
                f'{view.title} does not show whether "{column}" holds the words that init made',
                f'Have it select "{row["name"]}" under that name.',
            )


def why_unused(binding: Binding, language: str | None) -> tuple[str, str] | None:
    """A message and a hint, if the table has init's column and a search would pass it over."""
    if DEFAULT_COLUMN not in binding.table.columns or locate(binding, None, language).column:
        return None
    return (
        f'column "{DEFAULT_COLUMN}" is not known to be of this text and language, '
        "so the text will be parsed at each call",
        "To use it as it is, name it in words_column. For a table, you can also run init again.",
    )
