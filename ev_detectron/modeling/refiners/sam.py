"""Segment Anything (SAM and SAM 2.1) as mask refiners, through `transformers`.

The published decoders read the whole image's features for each box. One that is trained here reads
a window around the box, at the window's true position, so that a small object costs little.
"""

import copy
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError, first_line, require
from ...paths import split_revision
from ...runtime import accelerated
from ...trained_parts import read_part, save_part
from .base import REFINER_REGISTRY, Clicks, Crop, MaskRefiner, Segment

DECODER_VERSION = 1
_PIXEL_MEAN, _PIXEL_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
# The side of a token, in the encoder's input pixels.
_STRIDE = 16
# A window reaches this far past each side of its box: a fraction of the box, and some tokens.
_CONTEXT_FRACTION, _CONTEXT_TOKENS = 0.15, 2.0
# Windows grow in steps of this many tokens, so that many have one shape and can share a batch.
_WINDOW_STEP = 4
_WHOLE = (0, 0, 1, 1)
# An object gets a close-up if the encoder saw it this small, in pixels, in a photo that it had to
# shrink so many times. Enlarging a photo that it saw in full gains nothing.
_SMALL_SIDE, _LEAST_SHRINKING = 64, 1.5
# A close-up is encoded at this size, and shows so many times its object's longer side.
_CLOSE_UP_SIZE, _CLOSE_UP_CONTEXT = 224, 2.2
_GPU_BATCH = 16
# The logit that a pixel of an earlier mask gets as a prompt.
_START_LOGIT = 8.0


class Window(NamedTuple):
    """A rectangle of an image's tokens."""

    left: int
    top: int
    width: int
    height: int

    @classmethod
    def around(cls, box: Sequence[float], features: list[Tensor]) -> "Window":
        """The window for a box, whose corners run from 0 to 1."""
        rows, columns = features[-1].shape[-2:]
        left, width = _span(box[0], box[2], columns)
        top, height = _span(box[1], box[3], rows)
        return cls(left, top, width, height)

    def crop(self, feature: Tensor, scale: int = 1) -> Tensor:
        """Its part of a (..., H, W) map that has `scale` pixels to a token's side."""
        left, top, width, height = (scale * tokens for tokens in self)
        return feature[..., top : top + height, left : left + width]

    def extent(self, features: list[Tensor]) -> tuple[float, float, float, float]:
        """Its corners, from 0 to 1."""
        (rows, columns), (left, top, width, height) = features[-1].shape[-2:], self
        return left / columns, top / rows, (left + width) / columns, (top + height) / rows


def _span(start: float, end: float, tokens: int) -> tuple[int, int]:
    needed = (end - start) * tokens * (1 + 2 * _CONTEXT_FRACTION) + 2 * _CONTEXT_TOKENS
    length = min(math.ceil(needed / _WINDOW_STEP) * _WINDOW_STEP, tokens)
    return min(max(round(((start + end) * tokens - length) / 2), 0), tokens - length), length


class Prompt(NamedTuple):
    """A box with corners from 0 to 1, its window, and the features of its image."""

    box: Sequence[float]
    window: Window
    features: list[Tensor]


class SegmentAnything(MaskRefiner):
    """What SAM and SAM 2 share. Features are (C, H, W) maps, and the last has the tokens.

    Attributes:
        kinds: the `model_type`s that it can load.
        repository: the Hugging Face model that it loads unless `REFINER.WEIGHTS` names another.
        size: the side of the square that it reads, unless `REFINER.SIZE` gives another.
        decoder_weights: a mask decoder that was trained for `repository`, if there is one.
        source: the Hugging Face model or the folder that it has loaded.
        encoder_name: tells apart the encoders that give different features.
        positions: (C, H, W), the position embedding of each token.
    """

    positions: Tensor
    kinds: Sequence[str]
    repository: str
    size = 1024
    decoder_weights = ""

    def __init__(self, options: CfgNode) -> None:
        super().__init__(options)
        self.source = name = options.WEIGHTS or self.repository
        source, revision = (name, "main") if os.path.isdir(name) else split_revision(name)
        self.size = options.SIZE or self.size
        self.encoder_name = f"{source}@{revision} at {self.size}"
        try:
            # Loading draws random numbers, which would shift the caller's.
            with torch.random.fork_rng(devices=[]), quiet_transformers():
                kind = _model_type(source, revision)
                require(
                    name, {f" is a '{kind}' model, and not '{self.kinds[0]}'": kind in self.kinds}
                )
                self.sam, report = self._load(source, revision)
        except (OSError, ValueError, RuntimeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"Cannot load the mask refiner {name}: {first_line(error)} Its first use "
                "needs the network. `--masks model` does without it."
            ) from None
        if missing := report["missing_keys"]:
            raise InputError(f"{name} is no {type(self.sam).__name__}: it lacks {min(missing)}.")
        decoder = options.DECODER
        if decoder == "auto":
            decoder = "" if options.WEIGHTS else self.decoder_weights
        self._reads_windows = bool(decoder)
        # A decoder that is trained here knows only boxes.
        self.click_decoder = copy.deepcopy(self.sam.mask_decoder)
        if decoder:
            self._load_decoder(decoder)
        positions = self.sam.get_image_wide_positional_embeddings()[0]
        self.register_buffer("positions", positions.detach(), persistent=False)
        self.requires_grad_(False).eval()

    def _load(self, source: str, revision: str) -> Any:
        """The model, and `transformers`' report on its keys."""
        raise NotImplementedError

    def _load_decoder(self, path: str) -> None:
        decoder = self.sam.mask_decoder
        try:
            decoder.load_state_dict(decoder.state_dict() | read_part(path, DECODER_VERSION))
        except Exception as error:  # safetensors has an error class of its own.
            reason = first_line(error)
            raise InputError(f"Cannot load EVIDENCE.REFINER.DECODER {path}: {reason}") from None
        # Only its first mask was trained, so it must not fall back on the other three.
        decoder.dynamic_multimask_via_stability = False

    def save_decoder(self, weights: dict[str, Tensor], path: Path, command: str) -> None:
        """Write some of the decoder's weights, for `REFINER.DECODER`, and how they were trained."""
        save_part(weights, path, DECODER_VERSION, command, f"hf://{self.source}/model.safetensors")

    def _normalized(self, photo: Tensor, height: int, width: int) -> Tensor:
        image = Image.fromarray(photo.permute(1, 2, 0).numpy())
        resized = np.array(image.resize((width, height), Image.Resampling.BILINEAR))
        pixels = torch.from_numpy(resized).to(self.positions.device)
        mean, std = self.positions.new_tensor([_PIXEL_MEAN, _PIXEL_STD])
        return ((pixels - mean) / std).permute(2, 0, 1)[None]

    def segment(self, features: list[Tensor], boxes: Tensor) -> list[Segment]:
        prompts = [
            Prompt(box, Window.around(box if self._reads_windows else _WHOLE, features), features)
            for box in boxes.tolist()
        ]
        # A CPU gains little from batches, and a mask's last bits would depend on its batch.
        batch_size = _GPU_BATCH if features[-1].is_cuda else 1
        decoder, segments = accelerated(_BoxDecoder(self.sam), repeated=True), {}
        for rows in batches_of_one_shape(prompts, batch_size):
            decoded = self.decode([prompts[row] for row in rows], decoder)
            logits, ious = (output.cpu() for output in decoded)
            for row, mask, iou in zip(rows, logits, ious.tolist(), strict=True):
                segments[row] = Segment(mask, prompts[row].window.extent(features), iou)
        return [segments[row] for row in range(len(prompts))]

    def segment_clicks(self, features: list[Tensor], clicks: Clicks) -> list[Segment]:
        *finer, tokens = (level[None].float() for level in features)
        rows, columns = tokens.shape[-2:]

        def in_pixels(coordinates: Sequence[Any]) -> Tensor:
            size = tokens.new_tensor([columns, rows]) * _STRIDE
            return tokens.new_tensor(coordinates).view(1, 1, -1, 2) * size - 0.5

        points = [*clicks.inside, *clicks.outside]
        labels = [1] * len(clicks.inside) + [0] * len(clicks.outside)
        start = None
        if clicks.start is not None:
            covered = F.interpolate(
                clicks.start[None, None].to(tokens), (4 * rows, 4 * columns), mode="area"
            )
            start = _START_LOGIT * (2 * covered - 1)
        sparse, dense = self.sam.prompt_encoder(
            in_pixels(points) if points else None,
            torch.tensor([[labels]], device=tokens.device) if points else None,
            in_pixels(clicks.box).view(1, 1, 4) if clicks.box else None,
            start,
        )
        logits, ious, *_ = self.click_decoder(
            image_embeddings=tokens,
            image_positional_embeddings=self.positions[None, :, :rows, :columns],
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense[..., :1, :1] if start is None else dense,
            # A lone click may mean a part, an object or a group.
            multimask_output=len(points) == 1 and not clicks.box and start is None,
            **({"high_resolution_features": finer} if finer else {}),
        )
        pairs = zip(logits[0, 0].cpu(), ious[0, 0].tolist(), strict=True)
        return [Segment(mask, _WHOLE, iou) for mask, iou in pairs]

    def decode(
        self, prompts: Sequence[Prompt], decoder: Callable[..., Any] | None = None
    ) -> tuple[Tensor, Tensor]:
        """(N, 4 * height, 4 * width) logits and (N,) predicted IoUs, for windows of one shape."""
        windows = [
            [
                p.window.crop(level, level.shape[-1] // p.features[-1].shape[-1])
                for level in p.features
            ]
            for p in prompts
        ]
        *finer, tokens = (torch.stack(level).float() for level in zip(*windows, strict=True))
        sizes = [2 * p.features[-1].shape[:0:-1] for p in prompts]
        corners = tokens.new_tensor([p.box for p in prompts]) * tokens.new_tensor(sizes) * _STRIDE
        positions = torch.stack([p.window.crop(self.positions) for p in prompts])
        return (decoder or _BoxDecoder(self.sam))(tokens, positions, corners, *finer)


class _BoxDecoder(nn.Module):
    """The prompt encoder and the mask decoder, for one box in each row of features."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.prompt_encoder, self.mask_decoder = sam.prompt_encoder, sam.mask_decoder

    def forward(
        self, tokens: Tensor, positions: Tensor, corners: Tensor, *finer: Tensor
    ) -> tuple[Tensor, Tensor]:
        # SAM adds half a pixel, as it takes a corner for a pixel's index.
        sparse, dense = self.prompt_encoder(None, None, corners[:, None] - 0.5, None)
        logits, ious, *_ = self.mask_decoder(
            image_embeddings=tokens,
            image_positional_embeddings=positions,
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense[..., :1, :1],
            multimask_output=False,
            **({"high_resolution_features": finer} if finer else {}),
        )
        return logits[:, 0, 0], ious[:, 0, 0]


class _Sam2Encoder(nn.Module):
    """From (1, 3, H, W) pixels to the three (C, h, w) maps that SAM 2's decoder reads."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.vision_encoder, self.no_memory = sam.vision_encoder, sam.no_memory_embedding
        self.finest, self.finer = sam.mask_decoder.conv_s0, sam.mask_decoder.conv_s1

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        finest, finer, tokens = self.vision_encoder(pixels).fpn_hidden_states
        return (
            self.finest(finest)[0],
            self.finer(finer)[0],
            tokens[0] + self.no_memory.view(-1, 1, 1),
        )


def batches_of_one_shape(prompts: Sequence[Prompt], batch_size: int) -> Iterator[list[int]]:
    """Indices into `prompts`, in groups that `SegmentAnything.decode` takes."""
    by_shape = defaultdict(list)
    for row, prompt in enumerate(prompts):
        by_shape[prompt.window.width, prompt.window.height].append(row)
    for rows in by_shape.values():
        yield from (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))


def _model_type(source: str, revision: str) -> str | None:
    from transformers import PretrainedConfig

    return PretrainedConfig.get_config_dict(source, revision=revision)[0].get("model_type")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide its progress bar and harmless warnings, as that SAM 2's files are a video model's."""
    from transformers.utils import logging

    verbosity, has_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bar:
            logging.enable_progress_bar()


class Sam2(SegmentAnything):
    """SAM 2 and 2.1, of any size."""

    kinds = ("sam2", "sam2_video")

    def _load(self, source: str, revision: str) -> Any:
        from transformers import Sam2Config, Sam2Model

        demand = "SIZE must be a multiple of 32, from 224 to 2048"
        require("EVIDENCE.REFINER.", {demand: self.size in range(_CLOSE_UP_SIZE, 2049, 32)})
        config: Any = Sam2Config.from_pretrained(source, revision=revision)
        config.prompt_encoder_config.image_size = self.size
        return Sam2Model.from_pretrained(
            source, revision=revision, config=config, dtype=torch.float32, output_loading_info=True
        )

    def encode(self, photo: Tensor) -> list[Tensor]:
        return self._encode_at(photo, self.size)

    def close_up(self, photo: Tensor, box: Sequence[float]) -> Segment | None:
        size = np.array(photo.shape[:0:-1])
        start, end = np.reshape(box, (2, 2)) * size
        side, shrinking = (end - start).max(), size.max() / self.size
        if shrinking < _LEAST_SHRINKING or side / shrinking > _SMALL_SIDE:
            return None
        centre = ((start + end) / 2 / size).tolist()
        crop = Crop.around(self, photo, centre, max(_CLOSE_UP_CONTEXT * side, _STRIDE))
        return crop.segment(box) if crop else None

    def encode_crop(self, crop: Tensor) -> list[Tensor]:
        return self._encode_at(crop, _CLOSE_UP_SIZE)

    def _encode_at(self, photo: Tensor, size: int) -> list[Tensor]:
        # SAM 2 was trained on images that were stretched to a square.
        encoder = accelerated(_Sam2Encoder(self.sam), multiple=2 * _STRIDE)
        return list(encoder(self._normalized(photo, size, size)))


@REFINER_REGISTRY.register()
class Sam2Tiny(Sam2):
    """SAM 2.1 tiny, with a mask decoder that was trained here on loose boxes."""

    name, repository, size = "sam2", "facebook/sam2.1-hiera-tiny", 672
    decoder_weights = "ev://weights/sam2-decoder.safetensors"


@REFINER_REGISTRY.register()
class Sam2Small(Sam2):
    """SAM 2.1 small, as published."""

    name, repository = "sam2-small", "facebook/sam2.1-hiera-small"


@REFINER_REGISTRY.register()
class Sam2BasePlus(Sam2):
    """SAM 2.1 base plus, as published."""

    name, repository = "sam2-base-plus", "facebook/sam2.1-hiera-base-plus"


@REFINER_REGISTRY.register()
class Sam2Large(Sam2):
    """SAM 2.1 large, as published."""

    name, repository = "sam2-large", "facebook/sam2.1-hiera-large"


@REFINER_REGISTRY.register()
class Sam(SegmentAnything):
    """The first SAM, with ViT-B. Its input size is fixed."""

    name, repository, kinds = "sam", "facebook/sam-vit-base", ("sam",)

    def _load(self, source: str, revision: str) -> Any:
        from transformers import SamModel

        return SamModel.from_pretrained(
            source, revision=revision, dtype=torch.float32, output_loading_info=True
        )

    def encode(self, photo: Tensor) -> list[Tensor]:
        # SAM was trained on images that were padded to a square.
        size, longest = self.sam.config.vision_config.image_size, max(photo.shape[1:])
        rows, columns = (max(1, round(side / longest * size / _STRIDE)) for side in photo.shape[1:])
        pixels = self._normalized(photo, rows * _STRIDE, columns * _STRIDE)
        padded = F.pad(pixels, (0, size - pixels.shape[3], 0, size - pixels.shape[2]))
        return [self.sam.vision_encoder(padded)[0][0, :, :rows, :columns]]
