"""The two decoders of Show, Attend and Tell (Xu et al., 2015).

`forward` takes features, each position's previous word and its actual word, and returns the actual
words' log-probabilities, (N, T). `start` and `next_word` give the same numbers a word at a time,
for every word, (N, words). Only the first `num_words` of the vocabulary count. Both decoders use
`LSTMCell`, because cuDNN refuses a backward pass through `nn.LSTM` in eval mode.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Tensors with a row for each sequence.
State = tuple[Tensor, ...]


class GridDecoder(nn.Module):
    """Soft attention over the locations of a feature map, as in the evidence paper."""

    def __init__(
        self, *, channels: int, vocab_size: int, embed_dim: int, hidden_dim: int, dropout: float
    ) -> None:
        super().__init__()
        # Backbones differ widely in the scale of their features.
        self.norm = nn.LayerNorm(channels)
        self.embedding = nn.Embedding(vocab_size, embed_dim)
        self.initial_state = nn.Linear(channels, 2 * hidden_dim)
        self.key = nn.Linear(channels, embed_dim)
        self.query = nn.Linear(hidden_dim, embed_dim, bias=False)
        self.attention = nn.Linear(embed_dim, 1, bias=False)
        self.gate = nn.Linear(hidden_dim, 1)
        self.cell = nn.LSTMCell(embed_dim + channels, hidden_dim)
        self.deep_output = nn.Linear(hidden_dim + channels, embed_dim)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(embed_dim, vocab_size)
        nn.init.normal_(self.embedding.weight, std=0.1)

    def forward(self, grid: Tensor, previous: Tensor, actual: Tensor, num_words: int) -> Tensor:
        """(N, T) log-probabilities of the `actual` words, for an (N, C, S, S) grid."""
        state, outputs = self.start(grid), []
        embedded = self.dropout(self.embedding(previous))
        for word in embedded.unbind(dim=1):
            output, state = self._advance(state, word)
            outputs.append(output)
        return _pick(self._read_out(embedded, torch.stack(outputs, dim=1), num_words), actual)

    def start(self, grid: Tensor) -> State:
        """The state before the first word, for an (N, C, S, S) grid."""
        locations = self.norm(grid.flatten(2).transpose(1, 2))
        hidden, memory = self.initial_state(locations.mean(dim=1)).tanh().chunk(2, dim=1)
        return locations, self.key(locations), hidden, memory

    def next_word(self, state: State, previous: Tensor, num_words: int) -> tuple[Tensor, State]:
        """(N, num_words) log-probabilities after the (N,) `previous` words, and the new state."""
        word = self.embedding(previous)
        output, state = self._advance(state, word)
        return self._read_out(word, output, num_words), state

    def _advance(self, state: State, word: Tensor) -> tuple[Tensor, State]:
        locations, keys, hidden, memory = state
        weights = self.attention((keys + self.query(hidden)[:, None]).tanh()).softmax(dim=1)
        context = self.gate(hidden).sigmoid() * (weights.mT @ locations).squeeze(1)
        hidden, memory = self.cell(torch.cat([word, context], dim=1), (hidden, memory))
        return torch.cat([hidden, context], dim=1), (locations, keys, hidden, memory)

    def _read_out(self, embedded: Tensor, outputs: Tensor, num_words: int) -> Tensor:
        logits = self.classifier(self.dropout(embedded + self.deep_output(outputs)))
        return logits[..., :num_words].float().log_softmax(dim=-1)


class ClassDecoder(nn.Module):
    """Hard attention over classes, summed exactly and not sampled.

    For each word the LSTM attends to one class, or to none, and to a class the more readily the
    surer the model is of it. The class then shifts the word's logits. So the gradient at a class's
    presence is about how often the caption speaks of it, less how often it would be expected to.
    """

    # Attention grows with a class's odds up to about these log-odds, and then levels off.
    _SURE_LOG_ODDS = 2.0
    # Each entry of the class-word table sees few examples, so it must learn faster than the rest.
    _TABLE_GAIN = 5.0
    _NAME_LOGIT = 6.0

    def __init__(
        self, *, channels: int, vocab_size: int, embed_dim: int, hidden_dim: int, dropout: float
    ) -> None:
        super().__init__()
        choices = channels + 1
        self.embedding = nn.Embedding(vocab_size, embed_dim)
        self.class_embedding = nn.Parameter(0.1 * torch.randn(choices, embed_dim))
        self.class_words = nn.Parameter(torch.zeros(choices, vocab_size))
        self.attention = nn.Linear(hidden_dim, choices)
        self.cell = nn.LSTMCell(2 * embed_dim, hidden_dim)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(hidden_dim, vocab_size)
        nn.init.normal_(self.embedding.weight, std=0.1)
        # Most words speak of no class.
        nn.init.constant_(self.attention.bias[-1], 2.0)

    @torch.no_grad()
    def associate(self, class_index: int, words: Sequence[int]) -> None:
        """Start a class off with the words of its name. Synonyms are learnt."""
        self.class_words[class_index, list(words)] = self._NAME_LOGIT / self._TABLE_GAIN

    def forward(self, presence: Tensor, previous: Tensor, actual: Tensor, num_words: int) -> Tensor:
        """(N, T) log-probabilities of the `actual` words, for (N, classes) presence logits."""
        state, outputs = self.start(presence), []
        for word in self.dropout(self.embedding(previous)).unbind(dim=1):
            state = self._advance(state, word)
            outputs.append(state[1])
        hidden = self.dropout(torch.stack(outputs, dim=1))
        fluency, table, class_weights = self._read_out(state[0][:, None], hidden, num_words)
        return _pick(fluency, actual) + (class_weights + table[actual]).logsumexp(dim=2)

    def start(self, presence: Tensor) -> State:
        """The state before the first word, for (N, classes) presence logits."""
        prior = F.pad(F.logsigmoid(presence - self._SURE_LOG_ODDS), (0, 1))
        zeros = prior.new_zeros(len(prior), self.cell.hidden_size)
        return prior, zeros, zeros

    def next_word(self, state: State, previous: Tensor, num_words: int) -> tuple[Tensor, State]:
        """(N, num_words) log-probabilities after the (N,) `previous` words, and the new state."""
        state = self._advance(state, self.embedding(previous))
        fluency, table, class_weights = self._read_out(state[0], state[1], num_words)
        return fluency + (class_weights[:, None] + table).logsumexp(dim=2), state

    def _advance(self, state: State, word: Tensor) -> State:
        prior, hidden, memory = state
        context = (self.attention(hidden) + prior).softmax(dim=1) @ self.class_embedding
        return prior, *self.cell(torch.cat([word, context], dim=1), (hidden, memory))

    def _read_out(
        self, prior: Tensor, hidden: Tensor, num_words: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logs of a word's factors: by position, by class, and each class's weight."""
        attended = (self.attention(hidden).float() + prior).log_softmax(dim=-1)
        fluency = self.classifier(hidden)[..., :num_words].float().log_softmax(dim=-1)
        table = (self._TABLE_GAIN * self.class_words[:, :num_words]).log_softmax(dim=1).T
        with torch.autocast(prior.device.type, enabled=False):
            # One product normalises every class's distribution over words. float16 would underflow.
            normalizers = (fluency.exp() @ table.exp()).log()
        return fluency, table, attended - normalizers


def _pick(log_probabilities: Tensor, words: Tensor) -> Tensor:
    return log_probabilities.gather(2, words[..., None]).squeeze(2)
