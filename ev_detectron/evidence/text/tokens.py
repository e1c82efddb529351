"""A caption as words: hashtags taken apart, and links and handles left out."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import ftfy

from .taxonomy import taxonomy

_TOKEN = re.compile(
    r"(?P<link>(?:https?://|www\.)\S+|(?<!\w)@\w[\w.]*)|(?P<hashtag>(?<!\w)#[^\W\d_]\w*)"
    r"|\d+(?:[.,:]\d+)*|[^\W\d_]+|[^\s_]"
)
_HASHTAG_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SHORT_WORD = re.compile("[ai]|o[fn]|i[gns]|at|to|m[ey]|no|u[kp]|go", re.IGNORECASE)
# "Isn't" with another sign for its apostrophe, or none.
_CONTRACTION = re.compile(
    r"\b(is|are|was|were|do|does|did|has|have|ca|could)n(?:\W{0,2}|[^ -~])t\b", re.IGNORECASE
)


class Token(NamedTuple):
    """A word, a number or a sign, and where it is in its text."""

    text: str
    start: int
    end: int
    in_hashtag: bool = False


def repair(text: str) -> str:
    """Undo garbling and escaping, which would turn "isn't a dog" into a dog."""
    fixed = ftfy.fix_text(text, normalization="NFKC", unescape_html=True)
    return _CONTRACTION.sub(r"\1n't", fixed)


def tokenize(text: str) -> list[Token]:
    """The tokens from left to right. A link or a handle is one "@"."""
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        if match["hashtag"] and match[0].isascii():
            tokens += _hashtag(match)
        else:
            tokens.append(Token("@" if match["link"] else match[0], *match.span()))
    return tokens


def _hashtag(match: re.Match[str]) -> Iterator[Token]:
    # Importing it reads its word list.
    import wordninja

    yield Token("#", match.start(), match.start() + 1)
    for part in _HASHTAG_PART.finditer(match[0]):
        start = match.start() + part.start()
        words = wordninja.split(part[0])
        # Scraps are left over where the guess is wrong, as in "ex", "bat" and "ts".
        has_scraps = any(len(word) < 3 and not _SHORT_WORD.fullmatch(word) for word in words)
        for word in [part[0]] if has_scraps or taxonomy().senses(part[0].lower()) else words:
            yield Token(word, start, start := start + len(word), in_hashtag=True)
