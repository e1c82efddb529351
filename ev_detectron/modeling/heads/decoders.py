"""The two decoders of Show, Attend and Tell (Xu et al., 2015).

Both take features, each position's previous word and its actual word, and return the actual words'
log-probabilities, (N, T), among the first `num_words` of the vocabulary. Both use `LSTMCell`,
because cuDNN refuses a backward pass through `nn.LSTM` in eval mode.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class GridDecoder(nn.Module):
    """Soft attention over the cells of a feature map, as in the evidence paper."""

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
        cells = self.norm(grid.flatten(2).transpose(1, 2))
        keys = self.key(cells)
        hidden, memory = self.initial_state(cells.mean(dim=1)).tanh().chunk(2, dim=1)
        embedded = self.dropout(self.embedding(previous))
        states = []
        for word in embedded.unbind(dim=1):
            weights = self.attention((keys + self.query(hidden)[:, None]).tanh()).softmax(dim=1)
            context = self.gate(hidden).sigmoid() * (weights * cells).sum(dim=1)
            hidden, memory = self.cell(torch.cat([word, context], dim=1), (hidden, memory))
            states.append(torch.cat([hidden, context], dim=1))
        logits = self.classifier(
            self.dropout(embedded + self.deep_output(torch.stack(states, dim=1)))
        )
        return _pick(logits[..., :num_words].float().log_softmax(dim=2), actual)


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
        prior = F.pad(F.logsigmoid(presence - self._SURE_LOG_ODDS), (0, 1))
        hidden = memory = prior.new_zeros(len(prior), self.cell.hidden_size)
        states = []
        for word in self.dropout(self.embedding(previous)).unbind(dim=1):
            context = (self.attention(hidden) + prior).softmax(dim=1) @ self.class_embedding
            hidden, memory = self.cell(torch.cat([word, context], dim=1), (hidden, memory))
            states.append(hidden)
        state = self.dropout(torch.stack(states, dim=1))
        attended = (self.attention(state).float() + prior[:, None]).log_softmax(dim=2)
        fluency = self.classifier(state)[..., :num_words].float().log_softmax(dim=2)
        table = (self._TABLE_GAIN * self.class_words[:, :num_words]).log_softmax(dim=1).T
        with torch.autocast(presence.device.type, enabled=False):
            # One product normalises every class's distribution over words. float16 would underflow.
            normalizers = (fluency.exp() @ table.exp()).log()
        return _pick(fluency, actual) + (attended + table[actual] - normalizers).logsumexp(dim=2)


def _pick(log_probabilities: Tensor, words: Tensor) -> Tensor:
    return log_probabilities.gather(2, words[..., None]).squeeze(2)
