"""Finding a decoder's most likely caption."""

import torch
from torch import Tensor

from .decoders import ClassDecoder, GridDecoder
from .vocabulary import END, UNKNOWN


def beam_search(
    decoder: ClassDecoder | GridDecoder,
    features: Tensor,
    *,
    num_words: int,
    width: int,
    max_words: int,
    distinct_pairs: bool = False,
) -> tuple[list[int], float]:
    """One image's word indices and their log-probability. `features` has no batch dimension.

    The beam narrows as captions end, and the likeliest of those wins. A caption has at least one
    word, and no unknown one. With `distinct_pairs`, it repeats no pair of words.
    """
    state = decoder.start(features[None])
    captions = torch.full((1, 1), END, device=features.device)
    totals = torch.zeros(1, device=features.device)
    finished: list[tuple[float, list[int]]] = []
    for length in range(max_words + 1):
        scores, state = decoder.next_word(state, captions[:, -1], num_words)
        if distinct_pairs:
            rows, positions = (captions[:, :-1] == captions[:, -1:]).nonzero(as_tuple=True)
            scores[rows, captions[rows, positions + 1]] = -torch.inf
        allowed = torch.full((num_words,), length < max_words, device=features.device)
        allowed[END], allowed[UNKNOWN] = length > 0, False
        (choices,) = allowed.nonzero(as_tuple=True)
        scores = (totals[:, None] + scores[:, choices]).flatten()
        totals, best = scores.topk(min(width - len(finished), len(scores)))
        rows, words = best // len(choices), choices[best % len(choices)]

        ends = words == END
        finished += zip(totals[ends].tolist(), captions[rows[ends], 1:].tolist(), strict=True)
        if ends.all():
            break
        rows, totals = rows[~ends], totals[~ends]
        captions = torch.cat([captions[rows], words[~ends, None]], dim=1)
        state = tuple(part[rows] for part in state)
    total, caption = max(finished)
    return caption, total
