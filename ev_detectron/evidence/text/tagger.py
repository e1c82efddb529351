"""The tagger: MiniLM, fine-tuned to tell which words of a caption name what the picture shows.

It knows no classes, so it serves any model. `tools/train_tagger.py` trains it.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.utils.file_io import PathManager
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor, nn

from ...errors import InputError, first_line
from ...trained_parts import read_part, save_part
from .taxonomy import KINDS

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS, TAGGER_VERSION = "ev://weights/caption-tagger.safetensors", 1
_WIDTH, _LAYERS, _HEADS, _POSITIONS = 384, 6, 12, 512
# Longer texts are read in windows, so that the time is linear in their length.
_WINDOW_WORDS, _WORD_PIECES, _BATCH_WORDS = 64, 6, 512
_REMEMBERED_WINDOWS = 50_000
_PADDING, _UNKNOWN, _START, _END = 0, 100, 101, 102

Words = tuple[str, ...]


class Role(IntEnum):
    """What a word does in its caption."""

    OTHER = 0
    SHOWN = 1
    DENIED = 2
    COUNT = 3
    FOREIGN = 4


class Tagging(NamedTuple):
    """For each word, the probabilities of each `Role`, and of each of `KINDS` for a thing."""

    roles: np.ndarray
    kinds: np.ndarray


def pretrained_file(name: str) -> str:
    """A file of the pretrained model, which is downloaded once."""
    try:
        return PathManager.get_local_path(f"hf://{PRETRAINED}/{name}")
    except OSError as error:
        raise InputError(
            f"Captions, and keywords that are no class names, need {PRETRAINED} (90 MB) from "
            f"Hugging Face, once. It could not be downloaded: {first_line(error)}"
        ) from None


class Tagger(nn.Module):
    """BERT in PyTorch's own layers, which spares the seconds that importing Transformers takes.

    The word embeddings stay the pretrained ones, and are no part of its weights.
    """

    word_embeddings: Tensor

    def __init__(self) -> None:
        super().__init__()
        self._tokenizer = Tokenizer.from_file(pretrained_file("tokenizer.json"))
        self._tokenizer.no_padding()
        with safe_open(pretrained_file("model.safetensors"), "pt") as file:
            embeddings = file.get_tensor("embeddings.word_embeddings.weight")
        self.register_buffer("word_embeddings", embeddings, persistent=False)
        self.position_embeddings = nn.Embedding(_POSITIONS, _WIDTH)
        # The vocabulary is in lower case, so capitals come in as BERT's token types.
        self.token_type_embeddings = nn.Embedding(2, _WIDTH)
        self.norm = nn.LayerNorm(_WIDTH, eps=1e-12)
        layer = nn.TransformerEncoderLayer(
            _WIDTH, _HEADS, 4 * _WIDTH, activation="gelu", layer_norm_eps=1e-12, batch_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, _LAYERS, enable_nested_tensor=False)
        self.head = nn.Linear(_WIDTH, len(Role) + len(KINDS))

    def forward(self, texts: Sequence[Words]) -> tuple[Tensor, Tensor]:
        """The logits of the roles and of the kinds, with a row for each word of each text."""
        rows, lengths = [], list[int]()
        for text in texts:
            pieces = [self._pieces(word) for word in text]
            lengths += map(len, pieces)
            inner = [piece for of_word in pieces for piece in of_word]
            rows.append(torch.tensor([(_START, 0), *inner, (_END, 0)], device="cpu"))
        ids, capitals = nn.utils.rnn.pad_sequence(rows, batch_first=True).unbind(-1)
        inputs = self.word_embeddings[ids] + self.token_type_embeddings(capitals)
        inputs = self.norm(inputs + self.position_embeddings.weight[: ids.shape[1]])
        states = self.encoder(inputs, src_key_padding_mask=ids == _PADDING)
        of_words = states[(ids != _PADDING) & (ids != _START) & (ids != _END)]
        means = torch.segment_reduce(of_words, "mean", lengths=ids.new_tensor(lengths))
        logits = self.head(means)
        return logits[:, : len(Role)], logits[:, len(Role) :]

    def save(self, path: Path, command: str) -> None:
        """Write its weights, with the command that trained it."""
        weights = {name: value.half() for name, value in self.state_dict().items()}
        save_part(weights, path, TAGGER_VERSION, command, f"hf://{PRETRAINED}/model.safetensors")

    def _pieces(self, word: str) -> list[tuple[int, int]]:
        """The id of each piece of a word, and whether the word has a capital."""
        ids = self._tokenizer.encode(word, add_special_tokens=False).ids[:_WORD_PIECES]
        return [(piece, int(word[0].isupper())) for piece in ids or [_UNKNOWN]]


@cache
def _shipped_tagger() -> Tagger:
    # It is built on first use, which must not disturb a seeded run.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        tagger = Tagger()
    tagger.load_state_dict(read_part(WEIGHTS, TAGGER_VERSION))
    return tagger.eval()


_remembered: dict[Words, Tagging] = {}


def tag(texts: Iterable[Words]) -> list[Tagging]:
    """Tag texts of at least one word. Many are tagged much faster together than one by one."""
    windows = [list(_windows(text)) for text in texts]
    known = {window: _remembered.get(window) for of_text in windows for window in of_text}
    new = dict(_tag_windows([window for window in known if known[window] is None]))
    if len(_remembered) > _REMEMBERED_WINDOWS:
        _remembered.clear()
    _remembered.update(new)
    parts = ([known[window] or new[window] for window in of_text] for of_text in windows)
    return [Tagging(*map(np.concatenate, zip(*of_text, strict=True))) for of_text in parts]


def _windows(text: Words) -> Iterator[Words]:
    """Pieces of a text, which end at a sign where they can."""
    start = 0
    while start < len(text):
        end = start + _WINDOW_WORDS
        if end < len(text):
            signs = (i for i in range(end, end - _WINDOW_WORDS // 2, -1) if text[i - 1] in ".!?;,|")
            end = next(signs, end)
        yield text[start:end]
        start = end


def _tag_windows(windows: list[Words]) -> Iterator[tuple[Words, Tagging]]:
    windows.sort(key=len)
    while windows:
        batch = [windows.pop() for _ in range(min(_BATCH_WORDS // len(windows[-1]), len(windows)))]
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            outputs = _shipped_tagger()(batch)
        ends = np.cumsum([len(window) for window in batch])[:-1]
        roles, kinds = (np.split(logits.softmax(1).numpy(), ends) for logits in outputs)
        yield from zip(batch, map(Tagging, roles, kinds), strict=True)
