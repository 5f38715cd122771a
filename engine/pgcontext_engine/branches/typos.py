"""Replacing a word that none of the caller's rows has: with words that it starts, or else by one edit."""

import re
from collections.abc import Iterator, Set
from itertools import chain, islice
from typing import NamedTuple

from .. import limits
from ..analysis import edits, words
from ..analysis.analyzer import Analyzer
from ..session import Session
from ..storage.protocol import Lexemes, Sample
from . import vocabulary
from .scan import Scan
from .vocabulary import Spellings

#: A shorter word is near to too many others. A longer one is no word, and has too many edits.
MIN_CHARS, MAX_CHARS = 3, 30
#: A word that is cut short may already be past its stem, by up to so many letters.
MAX_ENDING_CHARS = 6


class Correction(NamedTuple):
    #: As the question has it, and its own lexemes, which no row has.
    word: str
    absent: set[str]
    #: The words to take its place, the likeliest first, and their lexemes.
    spellings: list[str]
    lexemes: list[str]


class Missing(NamedTuple):
    """A word of the question that no row has."""

    word: str
    #: The word, normalized but not stemmed, for matching the start of a lexeme.
    prefix: str
    is_code: bool
    lexemes: set[str]
    #: The words that are one edit away, and their lexemes.
    edited: Set[str] = frozenset()
    edited_lexemes: Set[str] = frozenset()

    @property
    def stems(self) -> set[str]:
        """Return the lexemes that a longer word could have, though they are shorter than this one."""
        lengths = range(max(MIN_CHARS, len(self.prefix) - MAX_ENDING_CHARS), len(self.prefix))
        return set() if self.is_code else {self.prefix[:n] for n in lengths}

    def replaced_by(self, spellings: Spellings) -> Correction:
        lexemes = list(spellings)[: limits.REPLACEMENTS]
        suggested = dict.fromkeys(
            edits.as_suggested(word) for each in lexemes for word in spellings[each]
        )
        return Correction(self.word, self.lexemes, list(suggested)[: limits.REPLACEMENTS], lexemes)


def corrections(
    scan: Scan, lexemes: Lexemes, sample: Sample, question: str, absent: set[str]
) -> list[Correction]:
    """Return what to search for in place of the words whose lexemes are `absent`."""
    analyzer, session = lexemes.analyzer, scan.reader.binding.host.session
    distinct = {each.word: each for each in _missing_words(session, analyzer, question, absent)}
    missing = _with_edits(
        session, analyzer, [each for each in distinct.values() if len(each.prefix) >= MIN_CHARS]
    )
    found: dict[str, Correction] = {}
    # Listing every entry of a common word would take long, and a sample is enough to find that.
    for in_sample in (True, False) if sample.docs else (False,):
        if not missing:
            break
        exact = {lexeme for each in missing for lexeme in each.stems | each.edited_lexemes}
        prefixes = {each.prefix + end for each in missing for end in ("", "." * each.is_code)}
        spellings = vocabulary.look_up(scan, lexemes, exact, prefixes, in_sample=in_sample)
        unsettled = []
        for each in missing:
            if completions := _completions(each, spellings, analyzer):
                found[each.word] = each.replaced_by(completions)
            elif edited := _edited(each, spellings):
                found[each.word] = each.replaced_by(edited)
                # It may yet start a rare word.
                unsettled.append(each._replace(edited_lexemes=set()))
            else:
                unsettled.append(each)
        missing = unsettled
    return list(found.values())


def _missing_words(
    session: Session, analyzer: Analyzer, question: str, absent: set[str]
) -> Iterator[Missing]:
    distinct = {each.whole.text: each for each in words.tokens(question, analyzer.is_unicode)}
    tokens = list(islice(distinct.values(), 2 * limits.QUESTION_TERMS))
    analyzed = analyzer.lexemes(
        session, (word.text for each in tokens for word in (each.whole, *each.parts))
    )
    for token in tokens:
        text, parts = token.whole.text, [each.text for each in token.parts]
        # What a compound adds to its parts is its joined spelling.
        own = analyzed[text].difference(*map(analyzed.__getitem__, parts))
        if edits.is_code(text):
            # INV-204 may be cut short even if some row has 204, but "12-week" and 1,000 are whole.
            is_whole = parts and not (text[-1].isdigit() or analyzed[parts[-1]] <= absent)
            longest = max(sorted(own), key=len, default="")
            if longest in absent and not (is_whole or re.search("[ ,]", text)):
                yield Missing(text, longest, True, analyzed[text] & absent)
        elif own <= absent:
            unknown = [
                each for each in parts or [text] if analyzed[each] and analyzed[each] <= absent
            ]
            # A name such as PowerPoint is one word, and a compound with hyphens is several.
            for word in [text] if unknown and text.isalpha() else unknown:
                yield Missing(
                    word,
                    edits.unstemmed(word, analyzer),
                    edits.is_code(word),
                    analyzed[word] & absent,
                )


def _with_edits(session: Session, analyzer: Analyzer, missing: list[Missing]) -> list[Missing]:
    correctable = [each for each in missing if not each.is_code and len(each.prefix) <= MAX_CHARS]
    longest = sorted(correctable, key=lambda each: -len(each.prefix))[: limits.CORRECTED_WORDS]
    lower = {each.word: edits.lower(each.word, analyzer) for each in longest}
    texts = {
        word: " ".join(sorted(edits.one_edit_away(each, analyzer.is_unicode)))
        for word, each in lower.items()
    }
    analyzed = analyzer.lexemes(session, chain(texts.values(), *map(edits.swaps, lower.values())))

    def with_edits(each: Missing) -> Missing:
        # "teh" is a slip for a stop word, and not for "tea".
        if each.word not in texts or not all(map(analyzed.get, edits.swaps(lower[each.word]))):
            return each
        lexemes = {lexeme for lexeme in analyzed[texts[each.word]] if len(lexeme) >= MIN_CHARS}
        return each._replace(edited=set(texts[each.word].split()), edited_lexemes=lexemes)

    return list(map(with_edits, missing))


def _completions(missing: Missing, spellings: Spellings, analyzer: Analyzer) -> Spellings:
    found, stems = {}, missing.stems
    for lexeme, listed in spellings.items():
        if lexeme in stems:
            listed = [
                each
                for each in listed
                if edits.unstemmed(each, analyzer).startswith(missing.prefix)
            ]
        if listed and (lexeme in stems or lexeme.startswith(missing.prefix)):
            found[lexeme] = listed[:1]
    # 10.20.3 is the start of 10.20.3.41, rather than of 10.20.30.41.
    at_a_dot = {
        lexeme: each for lexeme, each in found.items() if lexeme.startswith(f"{missing.prefix}.")
    }
    return at_a_dot or found


def _edited(missing: Missing, spellings: Spellings) -> Spellings:
    """Return the words that are one edit away. Failing that, a stem gives another of its forms."""
    return {
        lexeme: [each for each in listed if words.normalize(each) in missing.edited] or listed[:1]
        for lexeme, listed in spellings.items()
        if listed and lexeme in missing.edited_lexemes
    }
