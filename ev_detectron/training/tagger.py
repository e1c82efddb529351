"""Training the caption tagger. `experiments/wording/README.md` explains the marks of its text."""

import logging
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import lemminflect
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from ..errors import InputError
from ..evidence.text.tagger import Role, Tagger, pretrained_file
from ..evidence.text.taxonomy import KINDS, taxonomy
from ..evidence.text.tokens import tokenize
from ..evidence.text.words import is_plural
from ..loading.hub_trunks import with_joined_attention

logger = logging.getLogger(__name__)

_MARK = re.compile(r"\[([^][{}]+?)(?::([a-z]+))?([?!]?)\]|\{([^][{}]+)\}")
# How likely a thing is shown, where its mark has a question mark.
_MAYBE = 0.6
_BATCH_WORDS = 256
_BERT_NAMES = {
    "embeddings.LayerNorm": "norm",
    "encoder.layer.": "encoder.layers.",
    "attention.self.query.": "self_attn.in_proj_",
    "attention.output.dense": "self_attn.out_proj",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "linear1",
    "output.dense": "linear2",
    "output.LayerNorm": "norm2",
}


class Span(NamedTuple):
    """A piece of a line with one role. Only things have a kind."""

    text: str
    role: Role = Role.OTHER
    kind: str = ""
    probability: float = 1.0


Line = list[Span]


def read_marked(path: Path) -> list[Line]:
    """The lines of a file of marked text. One that is called `foreign.txt` has no marks."""
    lines = []
    for number, text in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        line = [Span(text, Role.FOREIGN)] if path.stem == "foreign" else list(_spans(text))
        if any(re.search(r"[][{}]", span.text) or span.kind not in ("", *KINDS) for span in line):
            raise InputError(f"{path}, line {number}: a mark is broken, or has an unknown kind.")
        lines += [line] if text.strip() else []
    return lines


def _spans(text: str) -> Iterator[Span]:
    position = 0
    for mark in _MARK.finditer(text):
        yield Span(text[position : mark.start()])
        words, kind, sign, count = mark.groups()
        role = Role.DENIED if sign == "!" else Role.SHOWN
        thing = Span(words, role, kind or "thing", _MAYBE if sign == "?" else 1.0)
        yield Span(count, Role.COUNT) if count else thing
        position = mark.end()
    yield Span(text[position:])


class _Variations:
    """Rewrites lines, so that the tagger learns their grammar and not just their nouns."""

    def __init__(self, lines: Sequence[Line], rng: random.Random) -> None:
        self._lines, self._rng, tree = lines, rng, taxonomy()
        self._marked, self._rare = defaultdict(list), defaultdict(list)
        for span in (
            span for line in lines for span in line if span.kind and span.probability == 1
        ):
            if span.role == Role.SHOWN:
                self._marked[span.kind, is_plural(span.text)].append(span.text.lower())
        for word in list(tree.words()):
            if len(kinds := set(map(tree.kind, tree.senses(word)))) == 1:
                self._rare[kinds.pop()].append(word)
        self._nouns = [
            word
            for kind in KINDS.keys() - {"person"}
            for word in self._marked[kind, False]
            if " " not in word
        ]
        self._nouns.sort()
        self._is_noun = set(self._nouns).__contains__

    def __call__(self, line: Line) -> Line:
        chance = self._rng.random
        if chance() < 0.06 and line[0].role != Role.FOREIGN:
            other = self._rng.choice(self._lines)
            line = [*line, Span(". "), *other] if other[0].role != Role.FOREIGN else line
        if chance() < 0.35:
            line = [self._swapped(span) if chance() < 0.6 else span for span in line]
        if chance() < 0.15:
            line = [*line, Span(".", line[0].role)]
        case = self._rng.choices([str, str.lower, _title, str.upper], [60, 26, 12, 2])[0]
        return [span._replace(text=case(span.text)) for span in line]

    def _swapped(self, span: Span) -> Span:
        """Another thing of the same kind, or another noun in the place of a modifier."""
        if span.kind:
            plural = is_plural(span.text)
            words = self._rng.choice(self._marked[span.kind, plural] or [span.text])
            if self._rng.random() < 0.3:
                words = self._rng.choice(self._rare[span.kind])
                words = lemminflect.getInflection(words, "NNS")[0] if plural else words
            return span._replace(text=words) if span.probability == 1 else span
        modifier = re.search(r"\b([a-z]+) $", span.text) if span.role == Role.OTHER else None
        if (
            modifier
            and self._is_noun(modifier[1])
            and len(lemminflect.getAllLemmas(modifier[1])) < 2
        ):
            return Span(f"{span.text[: modifier.start()]}{self._rng.choice(self._nouns)} ")
        return span


def _title(text: str) -> str:
    return re.sub(r"(?<![\w'])[a-z]", lambda letter: letter[0].upper(), text)


def _labelled(line: Line) -> list[tuple[str, Span]]:
    """Each word, with the span that holds its middle."""
    owners = [span for span in line for _ in span.text]
    tokens = tokenize("".join(span.text for span in line))
    return [(token.text, owners[(token.start + token.end - 1) // 2]) for token in tokens]


def _batches(lines: Sequence[Line], rng: random.Random) -> list[list[list[tuple[str, Span]]]]:
    """Of texts of about one length, which need little padding."""
    texts = sorted(filter(None, map(_labelled, lines)), key=lambda t: len(t) * rng.uniform(1, 1.25))
    batches: list[list] = [[]]
    for text in texts:
        if len(batches[-1]) * (len(text) + 2) > _BATCH_WORDS:
            batches.append([])
        batches[-1].append(text)
    return rng.sample(batches, len(batches))


def pretrained_tagger() -> Tagger:
    """A tagger with MiniLM's weights and a new head."""
    tensors = with_joined_attention(load_file(pretrained_file("model.safetensors")), _BERT_NAMES)
    renamed = {key.removeprefix("embeddings."): tensor for key, tensor in tensors.items()}
    renamed["token_type_embeddings.weight"] = renamed["token_type_embeddings.weight"][[0, 0]]
    tagger = Tagger()
    new = tagger.state_dict()
    tagger.load_state_dict({k: new[k] if k.startswith("head.") else renamed[k] for k in new})
    return tagger


def train_tagger(lines: Sequence[Line], *, epochs: int, seed: int = 0) -> Tagger:
    """Fine-tune MiniLM on marked lines."""
    torch.manual_seed(seed)
    rng, tagger = random.Random(seed), pretrained_tagger()
    vary = _Variations(lines, rng)
    schedule = [_batches([vary(line) for line in lines], rng) for _ in range(epochs)]
    groups: list[dict] = [
        {"params": [p for name, p in tagger.named_parameters() if not name.startswith("head.")]},
        {"params": tagger.head.parameters()},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        max_lr=[2e-4, 2e-3],
        total_steps=sum(map(len, schedule)),
        pct_start=0.06,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    for epoch, batches in enumerate(schedule, start=1):
        total = 0.0
        for batch in batches:
            loss = _loss(tagger, batch)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(tagger.parameters(), 1.0, foreach=True)
            optimizer.step()
            rates.step()
            total += loss.item()
        logger.info(f"Epoch {epoch} of {epochs}: loss {total / len(batches):.4f}")
    return tagger.eval()


def _loss(tagger: Tagger, batch: Sequence[Sequence[tuple[str, Span]]]) -> torch.Tensor:
    roles, kinds = tagger([tuple(word for word, _ in text) for text in batch])
    spans = [span for text in batch for _, span in text]
    probabilities = torch.tensor([[span.probability] for span in spans])
    targets = F.one_hot(torch.tensor([span.role for span in spans]), len(Role)) * probabilities
    targets[:, Role.OTHER] += 1 - probabilities[:, 0]
    names = list(KINDS)
    true_kinds = torch.tensor([names.index(span.kind) if span.kind else -100 for span in spans])
    of_kinds = F.cross_entropy(kinds, true_kinds, reduction="sum")
    return (F.cross_entropy(roles, targets, reduction="sum") + of_kinds / 2) / len(spans)
