"""A network for each of `MODEL.DENSE.DOMAINS`, and the grid on which domains are compared."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import ImageList
from torch import Tensor, nn
from torch.nn import functional as F

from ...domains import Maps, get_domain
from ...domains.maps import FIELD_OF_VIEW, centred_camera, grid_size
from ...errors import require
from ...runtime import Stage
from .dense_networks import BlindGuess, PixelsOnly, TrunkDecoder, TrunkEncoder
from .unet import UNetDecoder, UNetEncoder

_NETWORKS = ("heads", "unet", "blind")
_SHARED = "shared"


class DenseHeads(nn.Module):
    """Networks for per-pixel domains. With no decoders, it only defines the grid."""

    def __init__(
        self,
        encoders: Mapping[str, nn.Module] | None = None,
        decoders: Mapping[str, nn.Module] | None = None,
        *,
        in_features: Sequence[str] = (),
        stride: float = 4.0,
        field_of_view: float = FIELD_OF_VIEW,
    ) -> None:
        """Hold the networks, which read the backbone's `in_features`.

        Args:
            encoders, decoders: by domain. One encoder named "shared" serves all.
            stride: the grid's stride, in input pixels.
            field_of_view: in degrees, for images whose camera is not known.
        """
        super().__init__()
        self.encoders, self.decoders = nn.ModuleDict(encoders), nn.ModuleDict(decoders)
        self.in_features = list(in_features)
        self.stride, self.field_of_view = stride, field_of_view

    @property
    def domains(self) -> list[str]:
        """The domains that it predicts."""
        return list(self.decoders)

    def exclusive_modules(self, domain: str) -> list[nn.Module]:
        """The modules that serve no other domain."""
        return [part[domain] for part in (self.encoders, self.decoders) if domain in part]

    def stages(self) -> list[Stage]:
        """To "frame", an empty `Maps` of the batch, and to "dense_<domain>", each one's logits."""
        stages = [
            Stage(["inputs", "images"], "frame", self._frame),
            Stage(["images", "frame"], "dense_pixels", _pixels_on_grid),
        ]
        for name, encoder in self.encoders.items():
            reads = ["dense_pixels", *self.in_features]
            stages.append(Stage(reads, f"encoded_{name}", encoder, [encoder]))
        for name, decoder in self.decoders.items():
            encoded = f"encoded_{name if name in self.encoders else _SHARED}"
            stages.append(Stage([encoded], f"dense_{name}", partial(_decode, decoder), [decoder]))
        return stages

    def _frame(self, inputs: list[dict[str, Any]], images: ImageList) -> Maps:
        valid = torch.zeros(len(images), 1, *grid_size(images.tensor.shape[2:], self.stride))
        cameras = []
        for image_valid, record, size in zip(valid, inputs, images.image_sizes, strict=True):
            height, width = grid_size(size, self.stride)
            image_valid[:, :height, :width] = 1
            labels = list(record.get("domains", {}).values())
            assumed = torch.tensor([centred_camera(height, width, self.field_of_view)])
            cameras.append(labels[0].camera if labels else assumed)
        valid = valid.to(images.tensor.device)
        return Maps(valid[:, :0], valid.bool(), torch.cat(cameras).to(valid.device))


def _pixels_on_grid(images: ImageList, frame: Maps) -> Tensor:
    return F.adaptive_avg_pool2d(images.tensor, frame.size)


def _decode(decoder: nn.Module, encoded: list[Tensor]) -> Tensor:
    return decoder(encoded).float()


def build_dense_heads(
    cfg: CfgNode, features: Mapping[str, ShapeSpec], num_classes: int, own_domain: str = ""
) -> DenseHeads:
    """The heads of `MODEL.DENSE`.

    Args:
        features: the backbone's outputs.
        own_domain: the domain of the model's primary task.
    """
    options = cfg.MODEL.DENSE
    _check(options, features, own_domain)
    in_features = list(options.IN_FEATURES or features) if options.NETWORK == "heads" else []
    shapes = [features[name] for name in in_features]

    def encoder() -> nn.Module:
        if options.NETWORK == "heads":
            return TrunkEncoder(shapes, options.CHANNELS, options.INPUT_DROPOUT)
        if options.NETWORK == "unet":
            return UNetEncoder(3, options.UNET_WIDTHS, options.UNET_CONVS)
        return PixelsOnly()

    def decoder(domain: str) -> nn.Module:
        channels = get_domain(domain).num_channels(num_classes)
        if options.NETWORK == "heads":
            enlargement = min(shape.stride for shape in shapes) / options.STRIDE
            return TrunkDecoder(options.CHANNELS, channels, enlargement)
        if options.NETWORK == "unet":
            return UNetDecoder(options.UNET_WIDTHS, channels, options.UNET_CONVS)
        return BlindGuess(channels)

    owners = [_SHARED] if options.SHARED_ENCODER and options.DOMAINS else options.DOMAINS
    return DenseHeads(
        {name: encoder() for name in owners},
        {name: decoder(name) for name in options.DOMAINS},
        in_features=in_features,
        stride=options.STRIDE,
        field_of_view=options.FIELD_OF_VIEW,
    )


def _check(options: CfgNode, features: Mapping[str, ShapeSpec], own_domain: str) -> None:
    names, widths = options.DOMAINS, options.UNET_WIDTHS
    others = [n for n in names if n in (own_domain, "masks") or get_domain(n).whole_image]
    demands = {
        f"NETWORK must be one of {_NETWORKS}": options.NETWORK in _NETWORKS,
        f"DOMAINS cannot have {others}, which this model does not predict with a dense head": (
            not others
        ),
        "DOMAINS names a domain twice": len(set(names)) == len(names),
        f"IN_FEATURES must be among {list(features)}": (
            options.NETWORK != "heads" or set(options.IN_FEATURES) <= set(features)
        ),
        "STRIDE must be 1 or more": options.STRIDE >= 1,
        "CHANNELS, UNET_WIDTHS and UNET_CONVS must be positive": (
            widths and min(options.CHANNELS, options.UNET_CONVS, *widths) > 0
        ),
        "INPUT_DROPOUT must be from 0 to under 1": 0 <= options.INPUT_DROPOUT < 1,
        "FIELD_OF_VIEW must be between 0 and 180 degrees": 0 < options.FIELD_OF_VIEW < 180,
    }
    require("MODEL.DENSE.", demands)
