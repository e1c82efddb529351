"""DETR's transformer (Carion et al., 2020), for one image at a time."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_DIM, _HEADS, _HIDDEN, _LAYERS = 256, 8, 2048, 6


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(_DIM, _DIM) for _ in range(4)
        )

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.q_proj(queries), self.k_proj(keys), self.v_proj(values)
        by_head = (tokens.unflatten(1, (_HEADS, -1)).transpose(0, 1)[None] for tokens in projected)
        attended = F.scaled_dot_product_attention(*by_head)
        return self.out_proj(attended[0].transpose(0, 1).flatten(1))


class _Layer(nn.Module):
    def __init__(self, *, reads_memory: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = _Attention(), nn.LayerNorm(_DIM)
        if reads_memory:
            self.encoder_attn, self.encoder_attn_layer_norm = _Attention(), nn.LayerNorm(_DIM)
        self.fc1, self.fc2 = nn.Linear(_DIM, _HIDDEN), nn.Linear(_HIDDEN, _DIM)
        self.final_layer_norm = nn.LayerNorm(_DIM)

    def forward(
        self, x: Tensor, positions: Tensor, memory: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        x = self.self_attn_layer_norm(x + self.self_attn(x + positions, x + positions, x))
        if memory:
            x = self.encoder_attn_layer_norm(x + self.encoder_attn(x + positions, *memory))
        return self.final_layer_norm(x + self.fc2(self.fc1(x).relu()))


class DetrEncoder(nn.Module):
    """Self-attention over the locations of a feature map."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.input_projection = nn.Conv2d(in_channels, _DIM, 1)
        self.layers = nn.ModuleList(_Layer(reads_memory=False) for _ in range(_LAYERS))

    def forward(self, feature: Tensor) -> Tensor:
        """From (channels, height, width), with no padding, to a map of that size."""
        x, positions = _tokens(self.input_projection(feature)), _positions(feature)
        for layer in self.layers:
            x = layer(x, positions)
        return x.T.unflatten(1, feature.shape[1:])


class DetrDecoder(nn.Module):
    """Object queries that attend to each other, and to the encoder's map."""

    dim = _DIM

    def __init__(self, num_queries: int) -> None:
        super().__init__()
        self.query_position_embeddings = nn.Embedding(num_queries, _DIM)
        self.layers = nn.ModuleList(_Layer(reads_memory=True) for _ in range(_LAYERS))
        self.layernorm = nn.LayerNorm(_DIM)

    def forward(self, memory: Tensor) -> Tensor:
        """From the encoder's map to (queries, dim)."""
        positions, values = self.query_position_embeddings.weight, _tokens(memory)
        keys, x = values + _positions(memory), torch.zeros_like(positions)
        for layer in self.layers:
            x = layer(x, positions, (keys, values))
        return self.layernorm(x)


def _tokens(feature: Tensor) -> Tensor:
    return feature.flatten(1).T


def _positions(feature: Tensor) -> Tensor:
    """(locations, dim): sines and cosines of each location's row, and then of its column."""
    height, width = feature.shape[1:]
    periods = 10000 ** (torch.arange(_DIM // 4, device=feature.device) / (_DIM // 4))

    def waves(length: int) -> Tensor:
        steps = torch.arange(1, length + 1, device=feature.device)
        angles = (2 * math.pi / length * steps)[:, None] / periods
        return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)

    rows, columns = waves(height).repeat_interleave(width, 0), waves(width).repeat(height, 1)
    return torch.cat([rows, columns], dim=1)
