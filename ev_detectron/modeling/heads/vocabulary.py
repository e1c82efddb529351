"""The caption head's words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_WORD_BYTES = 32
_SPECIAL_WORDS = ("<end>", "<unknown>")
# END also starts a caption.
END, UNKNOWN = range(len(_SPECIAL_WORDS))


def split_words(caption: str) -> list[str]:
    """A caption's words, case-folded and without punctuation."""
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", caption).casefold())


def _count_words(captions: Iterable[str]) -> Counter[str]:
    return Counter(word for caption in captions for word in split_words(caption))


def _frequent(counts: Counter[str], min_count: int) -> list[str]:
    words = (word for word in counts if counts[word] >= min_count and _fits(word))
    return sorted(words, key=lambda word: (-counts[word], word))


def _fits(word: str) -> bool:
    return len(word.encode()) <= _WORD_BYTES


class Vocabulary(nn.Module):
    """Words held as UTF-8 in a buffer, so that checkpoints store them with the weights."""

    spellings: Tensor

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.register_buffer("spellings", torch.zeros(capacity, _WORD_BYTES, dtype=torch.uint8))
        self._set_words(_SPECIAL_WORDS)

    def fit(self, captions: Iterable[str], min_count: int, always: Iterable[str] = ()) -> None:
        """Take the words in `always`, then the most frequent of those that occur often enough."""
        frequent = _frequent(_count_words(captions), min_count)
        words = dict.fromkeys([*_SPECIAL_WORDS, *filter(_fits, always), *frequent])
        self._set_words(list(words)[: len(self.spellings)])

    def extend(self, captions: Iterable[str], min_count: int) -> None:
        """Add the frequent words of further captions, keeping the index of each word that they use.

        New words take the free rows, and then those of the rarest words that no caption has.
        """
        counts, words = _count_words(captions), self.words
        new = [word for word in _frequent(counts, min_count) if word not in self._indices]
        free = len(self.spellings) - len(words)
        unused = [i for i in range(len(_SPECIAL_WORDS), len(words)) if words[i] not in counts]
        for index, word in zip(reversed(unused), new[free:], strict=False):
            words[index] = word
        self._set_words([*words, *new[:free]])

    @property
    def words(self) -> list[str]:
        """The words, in the order of their indices."""
        return list(self._indices)

    @property
    def is_empty(self) -> bool:
        """Whether it has only the special words."""
        return len(self) <= len(_SPECIAL_WORDS)

    def __len__(self) -> int:
        return len(self._indices)

    def encode(self, caption: str) -> list[int]:
        """Each word's index, or `UNKNOWN`."""
        return [self._indices.get(word, UNKNOWN) for word in split_words(caption)]

    def _set_words(self, words: Iterable[str]) -> None:
        rows = [list(word.encode().ljust(_WORD_BYTES, b"\0")) for word in words]
        self.spellings.zero_()
        self.spellings[: len(rows)] = self.spellings.new_tensor(rows)
        self._read_words()

    def _read_words(self) -> None:
        words = (bytes(row).rstrip(b"\0").decode() for row in self.spellings.tolist())
        self._indices = {word: index for index, word in enumerate(words) if word}

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._read_words()
