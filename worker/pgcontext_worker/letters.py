"""Spelling ornate letters plainly, as text from PDFs and from Japanese keyboards needs."""

import re
import unicodedata

# Ligatures, full-width letters and digits, and mathematical alphabets. Full-width punctuation
# stays, because that is how Chinese is written and how its models have read it.
ORNATE = re.compile(
    "[\u0132\u0133\ufb00-\ufb06\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d7ff]+"
)


def plain(text: str) -> str:
    if text.isascii():
        return text
    return ORNATE.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
