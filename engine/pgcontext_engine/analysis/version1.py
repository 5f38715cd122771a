"""The first analyzer, which reads the questions for the tsvector columns that 0.2.0 added.

Version 2 reuses its constants, so a change to those changes both.
"""

from .. import limits
from .rules import Rule, call, sub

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

# Past this length, a tsvector could be too large.
CUT = Rule(call("left", str(limits.SEARCHED_CHARS)))
BREAK_LONG_RUNS = Rule(sub(LONG_RUN, r"\& "))
SPLIT = Rule(
    sub(r"([A-Za-z])\.(?=[A-Za-z])", r"\1 ", call("translate", f"'{SEPARATORS}', '     '"))
)


def without_accents(text: str) -> str:
    stripped = sub(MARKS, r"\1", call("normalize", "'NFKD'", text=text))
    return call("normalize", "'NFC'", text=stripped)  # This joins Hangul and voiced kana again.


def passes(language: str, is_unicode: bool) -> list[list[Rule]]:
    if not is_unicode:
        return [[CUT, SPLIT]]
    # Each CJK character becomes a word, and so does each pair of neighbours.
    bigrams = Rule(sub(CJK, r"\& \& \&", sub(f"{CJK}+", r" \& ")))
    unaccented = [CUT, Rule(without_accents(BREAK_LONG_RUNS.sql)), SPLIT, bigrams, CUT]
    if language in STEMMED_WITHOUT_ACCENTS:
        return [unaccented]
    # Other stemmers know an ending by its accents, so those words are also parsed with them.
    accented = Rule(
        sub(ACCENTED_WORD, r"\1", call("normalize", "'NFKC'", text=BREAK_LONG_RUNS.sql))
    )
    return [unaccented, [CUT, accented, SPLIT, Rule(call("left", str(MAX_ACCENTED_CHARS)))]]
