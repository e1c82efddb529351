"""Data loaders. A training batch depends on the seed, process and iteration alone."""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList
from detectron2.data.samplers import InferenceSampler, RepeatFactorTrainingSampler, TrainingSampler
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..errors import InputError
from .files.coco import Record
from .mapper import TestMapper

Mapper = Callable[[Record], dict[str, Any]]


def derive_seed(*numbers: int) -> int:
    """Hash non-negative integers into one 32-bit seed."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class _Mapped(Dataset):
    """Maps records by index, or by (index, seed) where the mapper draws random numbers."""

    def __init__(self, records: list[Record], mapper: Mapper) -> None:
        self._records = DatasetFromList(records, copy=False)
        self._mapper = mapper

    def __getitem__(self, key: int | tuple[int, int]) -> dict[str, Any] | InputError:
        if isinstance(key, tuple):
            key, seed = key
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
        try:
            return self._mapper(self._records[key])
        except InputError as error:
            # Raised in a worker, the message would come back wrapped in its traceback.
            return error


class _Loader(DataLoader):
    def __iter__(self) -> Iterator[list[dict[str, Any]]]:  # type: ignore[override]
        for batch in super().__iter__():
            for item in batch:
                if isinstance(item, InputError):
                    raise item
            yield batch


def build_test_loader(cfg: CfgNode, records: list[Record], batch_size: int = 1) -> DataLoader:
    """Build a loader for this process's shard of `records`."""
    return _Loader(
        _Mapped(records, TestMapper(cfg)),
        sampler=InferenceSampler(len(records)),
        batch_size=batch_size,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
        collate_fn=list,
    )


class TrainBatches:
    """Endless training batches. Set `seed` and `start_iter` before drawing the first."""

    def __init__(self, cfg: CfgNode, records: list[Record], mapper: Mapper, seed: int) -> None:
        self.seed = seed
        self.start_iter = 0
        self.records = records
        self._options = cfg.DATALOADER
        self._dataset = _Mapped(records, mapper)
        self._batch_size, remainder = divmod(cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size())
        if remainder or self._batch_size < 1:
            raise InputError(
                f"SOLVER.IMS_PER_BATCH ({cfg.SOLVER.IMS_PER_BATCH}) must be a multiple of the "
                f"number of processes ({comm.get_world_size()})."
            )
        samplers = ("TrainingSampler", "RepeatFactorTrainingSampler")
        if self._options.SAMPLER_TRAIN not in samplers:
            raise InputError(f"DATALOADER.SAMPLER_TRAIN must be one of {samplers}.")

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        # Batches of indices are cheap to skip, so a resumed run reads no image twice.
        batches = itertools.islice(self._index_batches(), self.start_iter, None)
        yield from _Loader(
            self._dataset,
            batch_sampler=batches,
            num_workers=self._options.NUM_WORKERS,
            collate_fn=list,
        )

    def _index_batches(self) -> Iterator[list[tuple[int, int]]]:
        groups = defaultdict(list)
        for position, index in enumerate(self._sampler()):
            record = self.records[index]
            landscape = record.get("width", 1) > record.get("height", 0)
            group = landscape and self._options.ASPECT_RATIO_GROUPING
            groups[group].append((index, derive_seed(self.seed, comm.get_rank(), position)))
            if len(groups[group]) == self._batch_size:
                yield groups.pop(group)

    def _sampler(self) -> Iterable[int]:
        if self._options.SAMPLER_TRAIN == "TrainingSampler":
            return TrainingSampler(len(self.records), seed=self.seed)
        factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
            [{"annotations": record.get("annotations", [])} for record in self.records],
            self._options.REPEAT_THRESHOLD,
        )
        return RepeatFactorTrainingSampler(factors, seed=self.seed)
