"""What balancing the consistency terms adds to a training step."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any, cast

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils.events import EventStorage
from tqdm import trange

from ...consistency import ConsistentModel
from ...consistency.configured import build_criterion, configured_terms
from ...data import TrainBatches
from ...errors import require
from ...modeling import DomainModel
from ...runtime.parameters import device_of
from ...training import EvidenceTrainer
from .measuring import describe_hardware, timed, with_spread

_BATCHES = 4


class _Repeated:
    """A few batches that are read once, so that loading does not dilute the ratio."""

    def __init__(self, batches: TrainBatches) -> None:
        self.seed, self._batches = batches.seed, list(islice(batches, _BATCHES))

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        return cycle(self._batches)


def benchmark_training(cfg: CfgNode, steps: int) -> str:
    """A report in Markdown. Steps with `CONSISTENCY.BALANCE` take turns with steps without."""
    terms, balance = configured_terms(cfg), cfg.CONSISTENCY.BALANCE
    demands = {"TERMS names no term": terms, "BALANCE is none already": balance != "none"}
    require("There is nothing to balance: CONSISTENCY.", demands)
    trainer = EvidenceTrainer(cfg)
    trainer.resume_or_load(resume=False)
    model = cast(DomainModel, trainer.evidence_model)
    batches, device = cast(TrainBatches, _Repeated(trainer.data_loader)), device_of(model)
    contestants = {}
    for name in (balance, "none"):
        criterion = build_criterion(cfg, model, terms)
        criterion.balance = name
        module = ConsistentModel(model, criterion)
        contestants[name] = trainer.build_step(cfg, module, batches, trainer.feature_cache)

    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    with EventStorage():
        # The first round of the batches fills the feature cache.
        for turn in trange(-_BATCHES, steps, unit="step"):
            for name in sorted(contestants, reverse=turn % 2 == 1):
                taken, _ = timed(contestants[name].run_step, device)
                if turn >= 0:
                    seconds[name].append(taken)
    lines = [f"| {name} | {with_spread(times, 3)} |" for name, times in seconds.items()]
    return "\n".join(
        [
            f"{steps} steps with {len(terms)} terms, without reading the batch. "
            f"{describe_hardware(device)}. Medians, with quartiles in brackets.\n",
            "| balance | seconds |\n|---|---|",
            *lines,
            f"| {balance} / none | {with_spread(np.divide(seconds[balance], seconds['none']))} |\n",
        ]
    )
