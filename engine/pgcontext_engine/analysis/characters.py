"""Classes of characters for the second analyzer. Python and PostgreSQL read these patterns alike."""

ENTITY = "&#?[A-Za-z0-9]{1,8};"
#: Soft hyphens, zero-width and direction marks, variation selectors, Arabic's tatweel, and the
#: signs that Hawaiian and Hebrew have within words.
INVISIBLE = (
    r"\u00ad\u02bb\u05f3\u05f4\u0640\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
)
#: Accents, Hebrew's points and Arabic's vowels. The breve and the diaeresis are apart.
MARKS = (
    r"\u0300-\u0305\u0307\u0309-\u036f\u1ab0-\u1aff\u1dc0-\u1dff"
    r"\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u064b-\u065f\u0670"
)
#: Letters that Unicode does not decompose, and some that are often typed as another.
LETTERS = dict(zip("łŁøØđĐðÐħĦŧŦıəƏёЁςکیى♯", "lLoOdDdDhHtTiaAеЕσكيي#", strict=True))
LETTERS |= {"ß": "ss", "ẞ": "SS", "æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "þ": "th", "Þ": "Th"}
#: Arabic, Persian and Devanagari digits become ASCII ones.
LETTERS |= {chr(zero + digit): str(digit) for zero in (0x660, 0x6F0, 0x966) for digit in range(10)}
APOSTROPHES, HYPHENS = "\u02bc\u2018\u2019", "\u05be\u2010\u2011\u2012\u2013\u2212"
#: In the C locale, the parser would take these for letters.
PUNCTUATION = (
    r"\u0080-\u00bf\u00d7\u00f7\u060c\u061b\u061f\u0964\u0965\u2000-\u2bff\u3000-\u3004\u3008-\u303f"
    r"\U0001f000-\U0001faff"
)
#: Han, kana and Hangul. Korean has spaces, but joins particles to its nouns.
CJK = r"\u3005\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\U00020000-\U0003134f"
#: Thai, Lao, Burmese and Khmer: their letters, and the signs that follow a letter.
UNSPACED = (
    r"\u0e01-\u0e2e\u0e40-\u0e44\u0e81-\u0eae\u0ec0-\u0ec4\u0edc-\u0edf\u1000-\u102a\u1780-\u17b3"
)
UNSPACED_SIGNS = (
    r"\u0e30-\u0e3a\u0e45\u0e47-\u0e4e\u0eb0-\u0ebd\u0ec8-\u0ece\u102b-\u103e\u17b4-\u17d3"
)
#: Where ue stands for ü, or aa for å.
DIGRAPHS = {
    "german": "([ao])e|((?:^|[^aeq])u)e",
    "danish": "(a)a|(o)e",
    "norwegian": "(a)a|(o)e",
}
