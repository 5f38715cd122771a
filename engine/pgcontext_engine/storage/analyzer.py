"""The analyzer, which turns text into lexemes: it normalizes the text, and PostgreSQL parses it.

A question must be analyzed as the stored text was, so each version is a stored format. Never
change the lexemes that a version gives: add another version.
"""

from typing import NamedTuple

from .. import limits
from ..errors import DatabaseError, EngineError
from ..session import BindParameters, Session, only_value, prepared, qualified

DEFAULT_LANGUAGE = "english"
VERSION = 1

# Accents and invisible characters. Cyrillic letters keep their marks, which their stemmers need.
MARKS = (
    r"([^\u0400-\u04ff])[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u00ad\u200b-\u200d\ufe00-\ufe0f]+"
)
# normalize() takes quadratic time in a run of combining marks, and cannot be cancelled. These
# ranges hold every such mark. They also hold letters, but no word has this many.
LONG_RUN = r"[\u00ad\u0300-\u302f\u3099\u309a\ua66f-\uabff\ufb1e\ufe00-\ufe2f\uff9e\uff9f\U000101fd-\U0001e94a]{250}"
# Han and kana, which are written without spaces.
CJK = r"[\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f]"
ACCENTED = r"\u00c0-\u024f\u1e00-\u1eff"
# This matches all of a text. Its group is a Latin word with an accent, and the character after it.
ACCENTED_WORD = rf"([A-Za-z]*[{ACCENTED}][A-Za-z{ACCENTED}]*.?)|[A-Za-z]+|[^A-Za-z{ACCENTED}]+"
MAX_ACCENTED_CHARS = 20_000
# The parser would keep these within one word, or drop what stands between < and >.
SEPARATORS = "-<>/_"
STEMMED_WITHOUT_ACCENTS = ("english", "simple")
# Normalization turns a character of three bytes outside these ranges into as many as seven.
KEEPS_ITS_LENGTH = r"[^\u2000-\u9fff\uf900-\U0003134f]+"
MAX_GROWTH = 7
# Lexemes are sorted by their bytes, so any that are CJK come last.
HAS_CJK = qualified(r"""
    ((pg.tsvector_to_array({0}))[pg.length({0})] COLLATE pg."C") pg.~ $$^[^\u0001-\u3004]$$""")
IS_TRUNCATED = qualified(f"""CASE
    WHEN {{n_bytes}} pg.<= {limits.SEARCHED_CHARS * 3 // MAX_GROWTH} THEN false
    WHEN {{n_bytes}} pg.> {limits.SEARCHED_CHARS * 4} THEN true
    WHEN {{has_cjk}} THEN (pg.length({{text}}) pg.+ ({MAX_GROWTH - 1} pg.* pg.length(
        pg.regexp_replace({{text}} COLLATE pg."C", $${KEEPS_ITS_LENGTH}$$, '', 'g')))) pg.> {limits.SEARCHED_CHARS}
    WHEN {{n_bytes}} pg.<= {limits.SEARCHED_CHARS} THEN false
    ELSE pg.length({{text}}) pg.> {limits.SEARCHED_CHARS} END""")

#: SQL functions, innermost first, each with its arguments after the text.
Steps = list[tuple[str, str]]
REMOVE_ACCENTS: Steps = [
    ("pg_catalog.normalize", "'NFKD'"),
    ("regexp_replace", rf"$${MARKS}$$, $$\1$$, 'g'"),
    ("pg_catalog.normalize", "'NFC'"),  # This joins Hangul and voiced kana again.
]

IS_UNICODE = "SELECT getdatabaseencoding() = 'UTF8'"
LANGUAGE_OID = "SELECT $1::pg_catalog.regconfig::pg_catalog.oid::pg_catalog.int8"


class Analyzer(NamedTuple):
    #: A text search configuration, with its schema unless that is pg_catalog.
    language: str
    #: None for a user's own tsvector, which is taken to be a plain to_tsvector().
    version: int | None
    is_unicode: bool

    def normalizations(self) -> list[Steps]:
        """Return the ways to normalize a text. Its lexemes are those of all of them."""
        # Past this length, a tsvector could be too large, and fail the user's INSERT.
        cut = "left", str(limits.SEARCHED_CHARS)
        split = [
            ("translate", f"'{SEPARATORS}', '     '"),
            ("regexp_replace", r"$$([A-Za-z])\.(?=[A-Za-z])$$, $$\1 $$, 'g'"),
        ]
        if not self.is_unicode:
            return [[cut, *split]]
        bounded = [cut, ("regexp_replace", rf"$${LONG_RUN}$$, $$\& $$, 'g'")]
        unaccented = [
            *bounded,
            *REMOVE_ACCENTS,
            *split,
            # Each CJK character becomes a word, and so does each pair of neighbours.
            ("regexp_replace", rf"$${CJK}+$$, $$ \& $$, 'g'"),
            ("regexp_replace", rf"$${CJK}$$, $$\& \& \&$$, 'g'"),
            cut,
        ]
        if self.language in STEMMED_WITHOUT_ACCENTS:
            return [unaccented]
        # Other stemmers know an ending by its accents, so those words are also parsed with them.
        accented = [
            *bounded,
            ("pg_catalog.normalize", "'NFKC'"),
            ("regexp_replace", rf"$${ACCENTED_WORD}$$, $$\1$$, 'g'"),
            *split,
            ("left", str(MAX_ACCENTED_CHARS)),
        ]
        return [unaccented, accented]

    @property
    def qualified_language(self) -> str:
        return self.language if "." in self.language else f"pg_catalog.{self.language}"

    def tsvector_sql(self, parameters: BindParameters, text: str) -> str:
        config = parameters.bind(self.qualified_language, "pg_catalog.regconfig")
        texts = [apply(steps, text) for steps in (self.normalizations() if self.version else [[]])]
        parsed = [f"pg_catalog.to_tsvector({config}, {each})" for each in texts]
        return f"({' OPERATOR(pg_catalog.||) '.join(parsed)})"

    def is_truncated_sql(self, text: str, n_bytes: str, tsvector: str) -> str:
        """Return SQL for whether a text's end is cut off. Most texts need not be read for it."""
        if not self.version:
            return "false"
        has_cjk = HAS_CJK.format(tsvector) if self.is_unicode else "false"
        return IS_TRUNCATED.format(text=text, n_bytes=n_bytes, has_cjk=has_cjk)

    def terms_sql(self, parameters: BindParameters, question: str) -> str:
        """Return SQL for a question's distinct lexemes, in order. Nothing in a question is an operator."""
        lexemes = f"pg_catalog.unnest({self.tsvector_sql(parameters, parameters.bind(question))})"
        return f"ARRAY(SELECT lexeme FROM {lexemes} ORDER BY positions[1], lexeme)"

    def terms(self, session: Session, question: str) -> list[str]:
        parameters = BindParameters()
        sql = f"SELECT {self.terms_sql(parameters, question)}"
        try:
            return list(only_value(*session.step(parameters.statement(sql))))
        except DatabaseError as error:
            hint = (
                "The search's language must be a text search configuration that this role can use."
            )
            raise error.without_content("analyzing the question", hint) from None


def apply(steps: Steps, text: str) -> str:
    """Return SQL that applies these functions to a text."""
    sql = f'({text} COLLATE pg_catalog."C")'
    for function, arguments in steps:
        sql = f"pg_catalog.{function.removeprefix('pg_catalog.')}({sql}, {arguments})"
    return sql


def current(session: Session, language: str | None = None) -> Analyzer:
    """Return this release's analyzer for a language."""
    is_unicode = only_value(session.read_catalog(prepared(IS_UNICODE)))
    return Analyzer(language or DEFAULT_LANGUAGE, VERSION, is_unicode)


def canonical_language(session: Session, language: str) -> str:
    """Return a text search configuration's name in a form that does not depend on search_path."""
    try:
        oid = only_value(session.resolve_names(prepared(LANGUAGE_OID, "regconfig", language)))
    except DatabaseError as error:
        hint = "It must be a text search configuration. psql's \\dF lists them."
        raise EngineError(error.sqlstate, f'language "{language}" cannot be found', hint) from None
    return str(
        only_value(session.read_catalog(prepared("SELECT $1::oid::regconfig::text", "oid", oid)))
    )
