"""Markup and inline data, which neither the index nor a model reads.

Python and PostgreSQL read these patterns alike, when case is ignored. The chunker's copy of them
is stored in each index. They have no (?:, which SQLAlchemy would take for a parameter.
"""

import math
import re
from bisect import bisect_right
from typing import NamedTuple

BLOCK_TAGS = (
    "article|aside|blockquote|body|dd|div|dl|dt|figure|footer|h[1-6]|head|header|hr|html|li|main"
    "|nav|ol|p|pre|section|table|tbody|thead|title|tr|ul"
)
INLINE_TAGS = "a|b|br|caption|code|em|font|i|kbd|mark|s|small|span|strong|sub|sup|td|th|tt|u"
NAME = "[a-z][a-z0-9_:-]*"
# A bare tag must be one of HTML's, so that Optional<Invoice> stays text. No pattern passes the
# start of another of its kind, so unclosed ones cannot make the time quadratic.
TAG = "|".join(
    [
        "<(script|style)[^<>]*>([^<]|<[^/s]|<s[^ct]|</[^s]|</s[^ct])*</(script|style)>",
        f"<({BLOCK_TAGS}|{INLINE_TAGS})>",
        f"</{NAME}>",
        f"<{NAME} ?/>",
        rf"<{NAME}\s[a-z0-9_\s:-]*=[^<>]*>",
        "<(!--|!doctype|[?]xml)[^<>]*>",
    ]
)
TAGS = rf"(({TAG})\s*)+"
#: This is found in a run of markup that ends a paragraph.
BLOCK = rf"^[^<]|</?({BLOCK_TAGS})[\s/>]"
#: Base64, in one run or in the lines of an email.
DATA = r"[a-z0-9+/_-]{200,}=*|([a-z0-9+/]{76}\r?\n){2,}([a-z0-9+/]*=+)?"
MIN_DATA_CHARS = 76
#: No chunk and no passage spans a longer run of markup.
LONG_RUN_CHARS = 2000


class PlainText(NamedTuple):
    """A text in which white space stands for each run of markup."""

    text: str
    #: After each such run, the offset in this text and in the original.
    offsets: list[tuple[int, int]]

    @property
    def has_markup(self) -> bool:
        return len(self.offsets) > 1

    def original(self, offset: int) -> int:
        """Convert an offset to one in the original text."""
        plain, original = self.offsets[bisect_right(self.offsets, (offset, math.inf)) - 1]
        return original + offset - plain


def strip(text: str, max_gap: int = 1) -> PlainText:
    """Remove the markup. Data and very long runs of tags leave a gap of their size, up to `max_gap`."""
    patterns = [TAGS] if "<" in text else []
    if max(map(len, text.split()), default=0) >= MIN_DATA_CHARS:
        patterns.append(DATA)
    parts, offsets = [], [(0, 0)]
    for found in re.finditer("|".join(patterns), text, re.I | re.A) if patterns else []:
        run, (plain, original) = found[0], offsets[-1]
        space = "\n" if re.search(BLOCK, run, re.I) else " "
        space *= min(len(run), max_gap) if run[0] != "<" or len(run) > LONG_RUN_CHARS else 1
        parts += [text[original : found.start()], space]
        offsets.append((plain + found.start() - original + len(space), found.end()))
    return PlainText("".join([*parts, text[offsets[-1][1] :]]), offsets)


def unescape(text: str) -> str:
    """Replace entities such as &amp; with their characters."""
    if not ("&" in text and ";" in text):
        return text
    import html  # Few texts need it, and each new backend compiles what it imports.

    return re.sub("&#?[A-Za-z0-9]{1,31};", lambda found: html.unescape(found[0]), text)
