"""Finding the words of a text by their place, which a tsvector does not tell.

This only proposes words. Which lexemes each has is still for the analyzer to say.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from .. import markup
from . import characters

MAX_TOKEN_CHARS = 100
SOFT_HYPHEN = "\u00ad"
LETTERS = str.maketrans(characters.LETTERS)
# These patterns are of a text's shape, in which \x01 is a mark or an invisible character.
PART = re.compile(r"(?:[0-9]\x01*\.(?=[0-9])|[0-9A-Za-z\x01])+")
CONNECTOR = r"[-_&.']|- {0,9}\r?\n[ \t]{0,40}|(?<=[0-9])(?:,|\) ?| )(?=[0-9]{2})"
TOKEN = re.compile(
    rf"(?:(?<![^\s(/\"'])\.)?{PART.pattern}(?:(?:{CONNECTOR}){PART.pattern}){{0,30}}(?:#|\+\+?)?"
)
CASE_BOUNDARY = re.compile(
    r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})|(?<=[a-z]{4})(?=[0-9])|(?<=[0-9])(?=[A-Za-z]{2,3}\b)"
)
CONNECTORS = re.compile(r"(?<=\w)(?:[-_&,'\u2019]|\.(?!\d)|-\s+|(?<=\d)\)? (?=\d\d))(?=\w)")


class Word(NamedTuple):
    start: int
    end: int
    #: With its entities decoded.
    text: str


class Token(NamedTuple):
    """A word, or a compound such as Wi-Fi or computeRetryBudget."""

    whole: Word
    #: There are none if it is a plain word.
    parts: list[Word]


def tokens(text: str, is_unicode: bool) -> Iterator[Token]:
    """Yield a text's tokens, but for those in scripts that are searched by pairs of characters."""
    if "&" in text:  # Another encoding may be unable to take an entity's character.
        text = re.sub(characters.ENTITY, _decoded_in_place if is_unicode else _blank, text)
    if SOFT_HYPHEN in text:
        text = re.sub("\u00ad ?\r?\n[ \t]*", lambda each: SOFT_HYPHEN * len(each[0]), text)
    shape = text.translate({ord(each): _shape(each) for each in set(text) if not each.isascii()})

    def word(start: int, end: int) -> Word:
        return Word(start, end, text[start:end].replace(SOFT_HYPHEN, ""))

    for token in TOKEN.finditer(shape):
        if len(token[0]) > MAX_TOKEN_CHARS:
            continue
        parts = []
        if not (token[0].isalpha() and token[0][1:].islower()):
            for part in PART.finditer(shape, *token.span()):
                cuts = [
                    each.start()
                    for each in CASE_BOUNDARY.finditer(shape, part.start() + 1, part.end())
                ]
                parts += [word(*part.span())] if cuts else []
                parts += map(word, [part.start(), *cuts], [*cuts, part.end()])
            if " " in token[0]:  # A number beside a telephone number may be no part of it.
                parts += [
                    word(token.start() + each.start(), token.start() + each.end())
                    for each in re.finditer(r"[^ )]+", token[0])
                ]
        whole = word(*token.span())
        yield Token(whole, [each for each in dict.fromkeys(parts) if each != whole])


def normalize(text: str) -> str:
    """Return a short text in lower case, with its letters as the analyzer normalizes them."""
    if not text.isascii():
        ignored = rf"[{characters.INVISIBLE}{characters.MARKS}]|(?<![\u0400-\u04ff])[\u0306\u0308]"
        text = re.sub(ignored, "", unicodedata.normalize("NFKD", text))
        return unicodedata.normalize("NFC", text).lower().translate(LETTERS)
    return text.lower()


def joined(text: str) -> str:
    """Join the parts of each compound, roughly as the analyzer does: Wi-Fi becomes WiFi."""
    return CONNECTORS.sub("", text.replace("#", "sharp").replace("+", "plus"))


def is_unspaced(character: str) -> bool:
    """Return whether a character is of a script that is searched by pairs of characters."""
    return (character >= "\u3005" and unicodedata.east_asian_width(character) in "WH") or any(
        first <= character <= last
        for first, last in ("\u0e00\u0eff", "\u1000\u109f", "\u1780\u17ff")
    )


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _decoded_in_place(entity: re.Match[str]) -> str:
    """Pad an entity's character to the entity's length, so that no offset changes."""
    decoded = markup.unescape(entity[0])
    is_in_word = _shape(decoded[:1] or " ") not in ' <>"'
    return decoded.ljust(len(entity[0]), SOFT_HYPHEN if is_in_word else " ")


def _shape(character: str) -> str:
    """Return the ASCII character that acts as this one does within a word."""
    category = unicodedata.category(character)
    if character.isascii():
        return character
    if character == "\u266f":
        return "#"
    if is_unspaced(character):
        return " "
    if category in ("Mn", "Mc", "Cf"):
        return "\x01"
    if character in characters.APOSTROPHES:
        return "'"
    if category[0] == "L":
        return "A" if character.isupper() else "a"
    if category == "Nd" or character.isdigit():
        return "0"
    return "-" if character in characters.HYPHENS else " "
