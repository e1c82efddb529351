"""A run over many images: what is left to do, who does it, and what of earlier runs may stay."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
from detectron2.utils import comm
from torch import distributed
from tqdm import tqdm

from ..engine import EvidencePredictor
from ..errors import InputError
from ..modeling.graph import device_of
from .collection import Job
from .image_files import ImageFile
from .labeller import Labeller
from .photos import encode_photos
from .store import SUMMARY, Record, Store, digest

# The config keys that no prediction depends on. The weights and the device count by what they are.
_WITHOUT_EFFECT = (
    "OUTPUT_DIR",
    "DATALOADER.",
    "DATASETS.",
    "SOLVER.",
    "MODEL.WEIGHTS",
    "MODEL.DEVICE",
    "EVIDENCE.DATASETS.",
    "EVIDENCE.TRAIN.",
    "EVIDENCE.TEST.",
)
# One machine may end its share long before another.
_PATIENCE = timedelta(days=30)


class Run:
    """Every process makes one, and calls `work`. The main one first locks, and calls `plan`."""

    def __init__(
        self, predictor: EvidencePredictor, jobs: Sequence[Job], store: Store, *, pictures: bool
    ) -> None:
        self._predictor, self._jobs, self._store = predictor, jobs, store
        names = [job.image.name for job in jobs]
        self.labeller = Labeller(predictor, store, names, pictures=pictures)
        self._setup = _setup_digest(predictor)
        self._keys = {job.image.name: _job_digest(job) for job in jobs}
        self.pending = list(self._keys)
        self._group: Any = None

    def plan(self, summary_files: Sequence[str], *, overwrite: bool) -> None:
        """Keep what an earlier run did alike, and clear the way for the rest.

        Nothing is removed unless everything can be.
        """
        store, records = self._store, {record["name"]: record for record in self._store.records()}
        summary = records.pop(SUMMARY, None)
        if not overwrite and any(one["setup"] != self._setup for one in records.values()):
            raise InputError(
                f"{store.folder} holds results of another model, method or setting. Choose another "
                "--output, or replace them with --overwrite."
            )
        done = (
            set()
            if overwrite
            else {n for n in self._keys if n in records and self._serves(records[n])}
        )
        self.pending = [name for name in self._keys if name not in done]
        wanted = {file for name in self.pending for file in self.labeller.files(name)}
        stale = [
            record
            for name, record in records.items()
            if name not in done
            and (overwrite or name in self._keys or wanted & record["files"].keys())
        ]
        leaving = [*filter(None, [summary]), *stale]
        ours = {file: value for record in leaving for file, value in record["files"].items()}
        store.check_free([*summary_files, *ours, *sorted(wanted)], ours)
        # The old summary must not stand beside newer maps and pictures.
        for record in leaving if stale else []:
            store.discard(record)

    def _serves(self, record: Record) -> bool:
        name = record["name"]
        has_all = set(self.labeller.files(name)) <= record["files"].keys()
        return record["key"] == self._keys[name] and has_all and self._store.is_whole(record)

    def work(self, on_error: Callable[[ImageFile, InputError], None]) -> dict[str, str]:
        """Label this process's share. Returns the images that no process could read, and why."""
        if comm.get_world_size() > 1:
            self._join()
        share = set(self.pending[comm.get_rank() :: comm.get_world_size()])
        jobs = {job.image: job for job in self._jobs if job.image.name in share}
        failed, quiet = {}, len(jobs) < 2 or not comm.is_main_process()
        progress = tqdm(total=len(jobs), unit="image", disable=quiet)

        def note(image: ImageFile, error: InputError) -> None:
            failed[image.name] = str(error)
            on_error(image, error)
            progress.update()

        photos = encode_photos(self._predictor, jobs, note, previews=self.labeller.pictures)
        with progress:
            for photo, encoded in photos:
                name = photo.file.name
                content = self.labeller.label(jobs[photo.file], photo, encoded)
                fields = {"setup": self._setup, "key": self._keys[name]}
                self._store.commit(name, self.labeller.files(name), content, **fields)
                progress.update()
        return dict(sorted(pair for own in self._gather(failed) for pair in own.items()))

    def wait(self) -> None:
        """For every process, however long the main one takes to sum up."""
        self._gather(None)

    def _gather(self, value: Any) -> list[Any]:
        return comm.all_gather(value, self._group)

    def _join(self) -> None:
        self._group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        own = self._setup, list(self._keys), self.pending, self._keys
        setup, names, self.pending, self._keys = self._gather(own)[0]
        if (setup, names) != own[:2] or not self._store.is_open():
            raise InputError(
                "All processes need the same model, settings, kind of hardware and images, and an "
                "--output that they all see."
            )

    def results(self, failed: dict[str, str]) -> Iterator[tuple[Job, dict[str, Any]]]:
        for job in self._jobs:
            if job.image.name not in failed:
                yield job, self._store.content(job.image.name)


def _setup_digest(predictor: EvidencePredictor) -> str:
    model, weights = predictor.model, hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        weights.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    settings = {k: v for k, v in _flattened(predictor.cfg) if not k.startswith(_WITHOUT_EFFECT)}
    settings["EVIDENCE.METHOD"] = predictor.conditioned.method
    settings["EVIDENCE.PRECISION"] = predictor.conditioned.precision
    classes = model.classes.names, model.classes.category_ids
    return digest([settings, weights.hexdigest(), classes, model.provenance, device_of(model).type])


def _flattened(node: dict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _job_digest(job: Job) -> str:
    """Reading every photo to see whether it has changed would take a large part of a run."""
    stat = os.stat(job.image.path) if job.image.path.exists() else None
    return digest([stat and (stat.st_size, stat.st_mtime_ns), job.evidence.to_dict()])
