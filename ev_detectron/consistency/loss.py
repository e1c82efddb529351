"""The consistency losses of Zamir et al., equations 1 to 8."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..domains import Maps, get_domain
from ..domains.maps import valid_mean
from ..errors import InputError, require
from .balance import BALANCES, Linearized
from .functions import CrossTaskFunction, CrossTaskFunctions, build_functions
from .paths import Path, as_path, path_name, steps
from .tensors import as_prediction, as_target

LOSSES = ("perceptual", "separate", "triangle")


@dataclass(frozen=True)
class Term:
    """The distance of g(f1(x)) from a reference, where g leads along `path`.

    Attributes:
        loss: the reference is g(y1) for "perceptual", y2 for "separate", and f2(x) for "triangle".
    """

    path: Path
    loss: str = "perceptual"
    weight: float = 1.0

    @property
    def name(self) -> str:
        """Its key in a dict of losses."""
        return f"loss_{self.loss}_{path_name(self.path)}"

    @property
    def predictions(self) -> Path:
        """The domains whose predictions it reads."""
        return (self.path[0], self.path[-1]) if self.loss == "triangle" else self.path[:1]


def parse_terms(entries: Iterable[Any], default_loss: str = "perceptual") -> list[Term]:
    """Parse `Term`s, paths, or mappings with PATH and optionally LOSS and WEIGHT."""
    key, terms = "CONSISTENCY.TERMS", []
    for entry in entries:
        given = vars(entry) if isinstance(entry, Term) else entry
        given = given if isinstance(given, Mapping) else {"path": given}
        fields = {str(name).lower(): value for name, value in given.items()}
        path = as_path(fields.pop("path", None), key)
        loss, weight = str(fields.pop("loss", default_loss)).lower(), fields.pop("weight", 1.0)
        demands = {
            f"takes PATH, LOSS and WEIGHT, not {list(fields)}": not fields,
            f"has the loss '{loss}', and the choices are {LOSSES}": loss in LOSSES,
            "needs a WEIGHT from 0": isinstance(weight, int | float) and 0 <= weight < float("inf"),
        }
        require(f"{key}: {list(path)} ", demands)
        terms.append(Term(path, loss, float(weight)))
    require(key, {" has a term twice": len({term.name for term in terms}) == len(terms)})
    return terms


def mean_distance(domain: str, predicted: Maps, reference: Maps) -> Tensor:
    """The domain's distance as a scalar, averaged over the pixels that are valid in both."""
    distance = get_domain(domain).distance(predicted.values, reference.values)
    return valid_mean(distance, predicted.valid & reference.valid)


class ConsistencyLoss(nn.Module):
    """The direct and consistency losses of predictions, as a plain module for any trainer.

    Example:
        criterion = ConsistencyLoss([["depth", "normals"]])
        losses = criterion({"depth": predicted}, {"depth": truth})
        sum(losses.values()).backward()
    """

    def __init__(
        self,
        terms: Iterable[Any],
        functions: CrossTaskFunctions | Iterable[CrossTaskFunction] | None = None,
        *,
        balance: str = "equal",
        direct: bool = True,
        logits: bool | None = None,
        ignore_index: int = 255,
    ) -> None:
        """Check the terms, and find a function for each step of their paths.

        Args:
            terms: see `parse_terms`. Several from one domain give eq. 7, and a longer path eq. 8.
            functions: one for each step of the paths. By default, the fixed operators.
            balance: "equal", "paper" or "none".
            direct: include the direct losses. Without, the terms are weighted to go beside a direct
                loss of the caller's that has weight 1.
            logits: whether predictions of sem_seg, masks and tags are logits, and not
                probabilities. By default their values tell, which makes a GPU wait on each call.
            ignore_index: the class index of void pixels. Negative ones are void too.
        """
        super().__init__()
        self.terms = parse_terms(terms)
        if balance not in BALANCES:
            raise InputError(f"CONSISTENCY.BALANCE must be in {list(BALANCES)}, not '{balance}'.")
        self.balance, self.direct = balance, direct
        self.logits, self.ignore_index = logits, ignore_index
        pairs = steps(term.path for term in self.terms)
        if functions is None:
            functions = build_functions(pairs)
            if missing := functions.untrained(pairs):
                raise InputError(f"No fixed operator serves {list(missing[0])}. Pass `functions`.")
        if not isinstance(functions, CrossTaskFunctions):
            functions = CrossTaskFunctions(functions)
        self.functions = functions
        self.domains = list(dict.fromkeys(d for term in self.terms for d in term.predictions))

    def forward(
        self, predictions: Mapping[str, Maps | Tensor], targets: Mapping[str, Maps | Tensor]
    ) -> dict[str, Tensor]:
        """Compute a batch's losses.

        Args:
            predictions: by domain, `Maps` or (N, C, H, W) values. One channel can be (N, H, W),
                and tags (N, classes). Class scores are logits or probabilities.
            targets: likewise, at the predictions' size. sem_seg takes class indices or one-hot
                labels. NaN marks what is not known, as do a depth of 0 and an all-zero pixel.

        Returns:
            The weighted losses: `loss_<domain>`, and `loss_<kind>_<path>` for each term.
        """
        predicted = {}
        for name in self.domains:
            given = _entry(predictions, name, "predictions")
            target = _entry(targets, name, "targets")
            predicted[name] = as_prediction(name, given, self.logits)
            if isinstance(target, Maps) and not isinstance(given, Maps):
                predicted[name] = replace(predicted[name], camera=target.camera)
        losses: dict[str, Tensor] = {}
        for name, maps in predicted.items():
            # Balancing takes gradients ahead of any loss scaling, and float16 would lose them.
            with torch.autocast(maps.values.device.type, enabled=False):
                losses |= self._losses_of(name, predicted, targets)
        return losses

    def _losses_of(
        self, name: str, predicted: Mapping[str, Maps], targets: Mapping[str, Maps | Tensor]
    ) -> dict[str, Tensor]:
        """The direct loss of one prediction, and the terms that start from it."""
        direct = mean_distance(name, predicted[name], self._target(name, targets, predicted[name]))
        terms = [term for term in self.terms if term.path[0] == name]
        if not terms:
            return {f"loss_{name}": direct} if self.direct else {}
        values = [mean_distance(t.path[-1], *self.compared(t, predicted, targets)) for t in terms]
        norms = direct.new_zeros(1 + len(terms))
        if self.balance != "none":
            logits = predicted[name].logits
            linear = [Linearized(direct, logits)]
            for term, value in zip(terms, values, strict=True):
                linear.append(Linearized(value, _logits_of(term.predictions, predicted)))
            direct, *values = (linearized.loss for linearized in linear)
            norms = torch.stack([linearized.gradient_norm(logits) for linearized in linear])
        direct_weight, weights = BALANCES[self.balance](norms[0], norms[1:])

        losses = {f"loss_{name}": direct_weight * direct} if self.direct else {}
        weights = weights if self.direct else weights / direct_weight
        for term, weight, value in zip(terms, weights, values, strict=True):
            losses[term.name] = term.weight * weight * value
        return losses

    def compared(
        self, term: Term, predicted: Mapping[str, Maps], targets: Mapping[str, Maps | Tensor]
    ) -> tuple[Maps, Maps]:
        """Return the two sides of a term, g(f1(x)) and its reference, in the path's last domain."""
        start, end = term.path[0], term.path[-1]
        maps = predicted[start]
        if term.loss == "triangle":
            reference = predicted[end]
        elif term.loss == "separate":
            implied = self.functions.along(term.path, maps)
            return implied, self._target(end, targets, implied)
        else:
            # Mask both alike, or a perfect prediction would differ from its label after g.
            domain, target = get_domain(start), self._target(start, targets, maps)
            maps = domain.only(maps, target.valid)
            with torch.no_grad():
                reference = self.functions.along(term.path, domain.only(target, maps.valid))
        return self.functions.along(term.path, maps), reference

    def _target(self, name: str, targets: Mapping[str, Maps | Tensor], prediction: Maps) -> Maps:
        return as_target(name, _entry(targets, name, "targets"), prediction, self.ignore_index)


def _logits_of(domains: Sequence[str], predicted: Mapping[str, Maps]) -> list[Tensor]:
    return [logits for name in dict.fromkeys(domains) for logits in predicted[name].logits]


def _entry(given: Mapping[str, Maps | Tensor], name: str, argument: str) -> Maps | Tensor:
    try:
        return given[name]
    except KeyError:
        raise InputError(
            f"The terms need '{name}' in `{argument}`, which has {list(given)}."
        ) from None
