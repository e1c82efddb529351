"""English word forms, from LemmInflect's dictionary."""

import re
import unicodedata
from functools import lru_cache

_IRREGULAR_PLURALS = {"people": "person", "cattle": "cow"}


@lru_cache(maxsize=50_000)
def fold(name: str) -> str:
    """Without case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


@lru_cache(maxsize=50_000)
def lemmas(word: str) -> dict[str, tuple[str, ...]]:
    """A lower-case word's base forms by part of speech. Unknown words are taken for nouns."""
    # Importing it reads its files.
    import lemminflect

    if word in _IRREGULAR_PLURALS:
        return {"NOUN": (_IRREGULAR_PLURALS[word],)}
    if known := lemminflect.getAllLemmas(word):
        return known
    if word.endswith("men"):
        return {"NOUN": (f"{word.removesuffix('men')}man",)}
    plural = word.isascii() and word.endswith("s")
    return lemminflect.getAllLemmasOOV(word, "NOUN") if plural else {"NOUN": (word,)}


@lru_cache(maxsize=50_000)
def singular(phrase: str) -> str:
    """The phrase with its last word in the singular, folded."""
    *first, last = re.split(r"[\s_-]+", phrase.strip().rstrip(".").casefold())
    # LemmInflect lists a word that is a noun in its own right, such as "glasses", as its own base.
    bases = lemmas(last).get("NOUN", [last]) if last else [last]
    return fold("".join([*first, last if last in bases else bases[0]]))


def is_plural(word: str) -> bool:
    """Whether the word, or the last of several, is a noun in the plural."""
    return singular(word) != fold(word)
