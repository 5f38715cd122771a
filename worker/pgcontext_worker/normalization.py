"""Replacing Unicode compatibility characters, which come from PDFs and Japanese keyboards."""

import re
import unicodedata

# These are ligatures, full-width letters and digits, and mathematical alphabets. Full-width
# punctuation stays, because it is standard in Chinese and models were trained on it.
COMPATIBILITY_CHARS = re.compile(
    "[\u0132\u0133\ufb00-\ufb06\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d7ff]+"
)


def normalize(text: str) -> str:
    if text.isascii():
        return text
    return COMPATIBILITY_CHARS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
