"""DINOv2 (Oquab et al., 2023) as a Detectron2 backbone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ...runtime import accelerated

_PATCH = 14
_SIZES = ("small", "base", "large")


class DINOv2(Backbone):
    """timm's vision transformer, for images of any multiple of its patch size."""

    def __init__(
        self, *, size: str, outputs: Mapping[str, Sequence[int]], pooling: Mapping[str, int]
    ) -> None:
        """Build the transformer, up to the last block that `outputs` reads.

        Args:
            outputs: by name, the blocks whose normalised patch tokens it joins, counted from 1.
            pooling: for each output, the side of the squares of patches that it averages.
        """
        import timm

        super().__init__()
        if size not in _SIZES:
            raise InputError(f"MODEL.DINOV2.SIZE must be one of {_SIZES}, not '{size}'.")
        if min(pooling.values()) < 1:
            raise InputError("MODEL.DINOV2.LATE_POOLING must be 1 or more.")
        self._pooling = dict(pooling)
        vit: Any = timm.create_model(f"vit_{size}_patch14_dinov2", dynamic_img_size=True)
        self._outputs = {name: list(blocks) for name, blocks in outputs.items() if blocks}
        self._blocks = sorted({block for blocks in outputs.values() for block in blocks})
        depth = len(vit.blocks)
        if not self._blocks or self._blocks[0] < 1 or self._blocks[-1] > depth:
            raise InputError(f"MODEL.DINOV2's lists of blocks must hold numbers from 1 to {depth}.")
        vit.blocks = vit.blocks[: self._blocks[-1]]
        self.vit = vit

    @property
    def size_divisibility(self) -> int:
        return _PATCH * math.lcm(*self._pooling.values())

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {
            name: ShapeSpec(
                channels=len(blocks) * self.vit.embed_dim, stride=_PATCH * self._pooling[name]
            )
            for name, blocks in self._outputs.items()
        }

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Each output's (N, C, H / stride, W / stride) map, for (N, 3, H, W) pixels."""
        from timm.layers import resample_abs_pos_embed

        # OpenVINO would take a third of the whole pass to prepare this for each new size.
        grid = [side // _PATCH for side in pixels.shape[2:]]
        positions = resample_abs_pos_embed(
            self.vit.pos_embed, grid, list(self.vit.patch_embed.grid_size)
        )
        by_patch = positions[0, 1:].T.unflatten(1, grid).expand(len(pixels), -1, -1, -1)
        maps = accelerated(_Blocks(self.vit, self._blocks), multiple=1)(pixels, by_patch)
        return self._join(dict(zip(self._blocks, maps, strict=True)))

    def _join(self, by_block: Mapping[int, Tensor]) -> dict[str, Tensor]:
        return {
            name: F.avg_pool2d(torch.cat([by_block[b] for b in blocks], dim=1), self._pooling[name])
            for name, blocks in self._outputs.items()
        }


class _Blocks(nn.Module):
    """From pixels and each patch's position embedding to the chosen blocks' (N, C, h, w) maps."""

    def __init__(self, vit: Any, chosen: list[int]) -> None:
        super().__init__()
        self.vit, self.chosen = vit, chosen

    def forward(self, pixels: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        vit, maps = self.vit, []
        patches = vit.patch_embed(pixels) + positions.permute(0, 2, 3, 1)
        class_token = (vit.cls_token + vit.pos_embed[:, :1]).expand(patches.shape[0], -1, -1)
        tokens = torch.cat([class_token, patches.flatten(1, 2)], dim=1)
        for number, block in enumerate(vit.blocks, 1):
            tokens = block(tokens)
            if number in self.chosen:
                maps.append(
                    vit.norm(tokens)[:, 1:].reshape(patches.shape).permute(0, 3, 1, 2).contiguous()
                )
        return tuple(maps)


@BACKBONE_REGISTRY.register()
def build_dinov2_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> DINOv2:
    """The backbone of `MODEL.DINOV2`, with the outputs "early" and "late"."""
    options = cfg.MODEL.DINOV2
    outputs = {"early": options.EARLY_BLOCKS, "late": options.LATE_BLOCKS}
    return DINOv2(
        size=options.SIZE, outputs=outputs, pooling={"early": 1, "late": options.LATE_POOLING}
    )
