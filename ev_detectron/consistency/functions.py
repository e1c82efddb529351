"""The functions from one domain to another: fixed operators and learned networks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..domains import Maps, get_domain
from ..errors import InputError, require, suggestion
from ..modeling.layers.unet import UNetDecoder, UNetEncoder
from ..registry import NamedRegistry
from .paths import Path, path_name

CROSS_TASK_REGISTRY = NamedRegistry("cross-task function")


class CrossTaskFunction(nn.Module):
    """g, from `source` to `target`. `forward` takes and returns `Maps`, differentiably.

    Attributes:
        name: what configs call it.
        learned: whether it must be trained, on pairs of labels, before it is used.
        trained: for a learned one, whether it has been. It is stored with the weights.
    """

    name: str
    learned = False
    trained: Tensor

    def __init__(
        self, source: str, target: str, num_classes: int = 0, cfg: CfgNode | None = None
    ) -> None:
        super().__init__()
        self.source, self.target = get_domain(source), get_domain(target)
        if self.learned:
            self.register_buffer("trained", torch.tensor(False))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        # Checkpointers skip weights of another shape, but would still load `trained`.
        has_flag = self.learned and f"{prefix}trained" in state_dict
        if has_flag and any(prefix + key not in state_dict for key in self.state_dict()):
            self.trained.fill_(False)


@CROSS_TASK_REGISTRY.register()
class FixedFunction(CrossTaskFunction):
    """The operator by which the target's labels are derived."""

    name = "fixed"

    def __init__(
        self, source: str, target: str, num_classes: int = 0, cfg: CfgNode | None = None
    ) -> None:
        super().__init__(source, target)
        if source not in self.target.derived_from:
            raise InputError(f"No fixed operator leads from {source} to {target}. Use 'learned'.")

    def forward(self, maps: Maps) -> Maps:
        return self.target.derive(self.source.name, maps)


@CROSS_TASK_REGISTRY.register()
class LearnedFunction(CrossTaskFunction):
    """A small UNet. It also reads each pixel's camera ray, which normals from depth require."""

    name = "learned"
    learned = True

    def __init__(
        self, source: str, target: str, num_classes: int = 0, cfg: CfgNode | None = None
    ) -> None:
        super().__init__(source, target)
        options = cfg and cfg.CONSISTENCY.FUNCTIONS
        widths, convs = (options.WIDTHS, options.CONVS) if options else ([16, 32, 64], 1)
        positive = widths and min(convs, *widths) > 0
        require("CONSISTENCY.FUNCTIONS.", {"WIDTHS and CONVS must be positive": positive})
        encoder = UNetEncoder(self.source.num_channels(num_classes) + 2, widths, convs)
        decoder = UNetDecoder(widths, self.target.num_channels(num_classes), convs)
        # Keyed by `name`, so that a random function never loads a learned one's weights.
        self.network = nn.ModuleDict({self.name: nn.Sequential(encoder, decoder)})

    def forward(self, maps: Maps) -> Maps:
        rays = [ray.expand_as(maps.valid) for ray in maps.rays()]
        features = torch.cat([self.source.features(maps), *rays], dim=1)
        logits, valid = self.network[self.name](features * maps.valid).float(), maps.valid
        if self.target.whole_image:
            logits, valid = logits.amax((2, 3), keepdim=True), valid.any((2, 3), keepdim=True)
        return replace(maps.showing(self.target.activate(logits), valid), logits=[logits])


@CROSS_TASK_REGISTRY.register()
class RandomFunction(LearnedFunction):
    """The paper's control: the same network, with Gaussian weights that never train."""

    name = "random"
    learned = False

    def __init__(
        self, source: str, target: str, num_classes: int = 0, cfg: CfgNode | None = None
    ) -> None:
        super().__init__(source, target, num_classes, cfg)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)


class CrossTaskFunctions(nn.ModuleDict):
    """Functions by `<source>_to_<target>`. They start frozen, and frozen ones stay in eval mode."""

    def __init__(self, functions: Iterable[CrossTaskFunction] = ()) -> None:
        super().__init__(
            {
                path_name((function.source.name, function.target.name)): function
                for function in functions
            }
        )
        self.requires_grad_(False).eval()

    def function(self, pair: Sequence[str]) -> CrossTaskFunction:
        """The function from `pair[0]` to `pair[1]`."""
        if path_name(pair) not in self:
            raise InputError(f"No cross-task function leads from {pair[0]} to {pair[1]}.")
        return cast(CrossTaskFunction, self[path_name(pair)])

    @property
    def pairs(self) -> list[Path]:
        """The (source, target) domains of every function."""
        functions = cast(Iterable[CrossTaskFunction], self.values())
        return [(function.source.name, function.target.name) for function in functions]

    @property
    def learned(self) -> list[Path]:
        """The pairs whose functions are learned, whether trained yet or not."""
        return [pair for pair in self.pairs if self.function(pair).learned]

    def untrained(self, pairs: Iterable[Path]) -> list[Path]:
        """Those of `pairs` whose functions still need training."""
        return [p for p in pairs if self.function(p).learned and not self.function(p).trained]

    def along(self, path: Sequence[str], maps: Maps) -> Maps:
        """Apply the functions along `path` to `maps`, which are of its first domain."""
        for pair in pairwise(path):
            maps = self.function(pair)(maps)
        return maps

    def train(self, mode: bool = True) -> "CrossTaskFunctions":
        """Set the training mode of the functions that are not frozen."""
        self.training = mode
        for function in self.values():
            function.train(mode and any(p.requires_grad for p in function.parameters()))
        return self


def build_functions(
    pairs: Sequence[Path], num_classes: int = 0, cfg: CfgNode | None = None
) -> CrossTaskFunctions:
    """A function for each pair, as `CONSISTENCY.FUNCTIONS` chooses them."""
    options = cfg and cfg.CONSISTENCY.FUNCTIONS
    default, by_pair = (options.DEFAULT, options.BY_PAIR) if options else ("auto", {})
    names = [path_name(pair) for pair in pairs]
    if unknown := [name for name in by_pair if name not in names]:
        raise InputError(
            f"CONSISTENCY.FUNCTIONS.BY_PAIR.{unknown[0]} is on no path."
            + suggestion(unknown[0], names)
        )
    functions = []
    for name, (source, target) in zip(names, pairs, strict=True):
        if (kind := by_pair.get(name, default)) == "auto":
            kind = "fixed" if source in get_domain(target).derived_from else "learned"
        functions.append(CROSS_TASK_REGISTRY.get(kind)(source, target, num_classes, cfg))
    return CrossTaskFunctions(functions)
