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
        return f"loss_{self.loss}_{path_name(self.path)}"

    @property
    def predictions(self) -> Path:
        """The domains whose predictions it reads."""
        return (self.path[0], self.path[-1]) if self.loss == "triangle" else self.path[:1]


def parse_terms(entries: Iterable[Any], default_loss: str = "perceptual") -> list[Term]:
    """From `Term`s, paths, or mappings with PATH and optionally LOSS and WEIGHT."""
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
    distance = get_domain(domain).distance(predicted.values, reference.values)
    return valid_mean(distance, predicted.valid & reference.valid)


class ConsistencyLoss(nn.Module):
    """A plain module, for any trainer:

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
    ) -> None:
        """
        Args:
            terms: see `parse_terms`. Several from one domain give eq. 7, and a longer path eq. 8.
            functions: one for each step of the paths. By default, the fixed operators.
            balance: "equal", "paper" or "none".
            direct: include the direct losses. Without, the terms are weighted to go beside a direct
                loss of the caller's that has weight 1.
        """
        super().__init__()
        self.terms = parse_terms(terms)
        if balance not in BALANCES:
            raise InputError(f"CONSISTENCY.BALANCE must be in {list(BALANCES)}, not '{balance}'.")
        self.balance, self.direct = balance, direct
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
        """
        Args:
            predictions, targets: by domain, `Maps` or (N, C, H, W) values. In a target's values,
                NaN marks what is not known, as does a depth of 0.

        Returns:
            The weighted losses: `loss_<domain>`, and `loss_<kind>_<path>` for each term.
        """
        predicted = {name: _as_prediction(predictions[name]) for name in self.domains}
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
        direct = mean_distance(name, predicted[name], _as_target(name, targets[name]))
        terms = [term for term in self.terms if term.path[0] == name]
        if not terms:
            return {f"loss_{name}": direct} if self.direct else {}
        values = [mean_distance(t.path[-1], *self.compared(t, predicted, targets)) for t in terms]
        sizes = direct.new_zeros(1 + len(terms))
        if self.balance != "none":
            logits = predicted[name].logits
            linear = [Linearized(direct, logits)]
            for term, value in zip(terms, values, strict=True):
                linear.append(Linearized(value, _logits_of(term.predictions, predicted)))
            direct, *values = (one.loss for one in linear)
            sizes = torch.stack([one.size_at(logits) for one in linear])
        direct_weight, weights = BALANCES[self.balance](sizes[0], sizes[1:])

        losses = {f"loss_{name}": direct_weight * direct} if self.direct else {}
        weights = weights if self.direct else weights / direct_weight
        for term, weight, value in zip(terms, weights, values, strict=True):
            losses[term.name] = term.weight * weight * value
        return losses

    def compared(
        self, term: Term, predicted: Mapping[str, Maps], targets: Mapping[str, Maps | Tensor]
    ) -> tuple[Maps, Maps]:
        """g(f1(x)), and its reference."""
        start, end = term.path[0], term.path[-1]
        maps = predicted[start]
        if term.loss == "triangle":
            reference = predicted[end]
        elif term.loss == "separate":
            reference = _as_target(end, targets[end])
        else:
            # g must see the same holes in both, or it would tell a right prediction from the truth.
            target = _as_target(start, targets[start])
            maps = get_domain(start).only(maps, target.valid)
            with torch.no_grad():
                reference = self.functions.along(
                    term.path, get_domain(start).only(target, maps.valid)
                )
        return self.functions.along(term.path, maps), reference


def _logits_of(domains: Sequence[str], predicted: Mapping[str, Maps]) -> list[Tensor]:
    return [logits for name in dict.fromkeys(domains) for logits in predicted[name].logits]


def _as_prediction(given: Maps | Tensor) -> Maps:
    maps = given if isinstance(given, Maps) else Maps.of(given)
    if maps.logits:
        return maps
    # A node of its own: one prediction may have been computed from another.
    values = maps.values.float().view_as(maps.values)
    return replace(maps, values=values, logits=[values])


def _as_target(name: str, given: Maps | Tensor) -> Maps:
    if isinstance(given, Maps):
        return given
    domain = get_domain(name)
    return domain.only(Maps.of(given.float()), domain.is_valid(given))
