"""What `predict` and `energy` share: a resumable run over images, in one process or several."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, TypeVar

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import distributed

from ..config import with_evidence_keys
from ..errors import InputError, suggestion
from ..inference import EvidencePredictor
from ..loading.config_files import overridden
from ..runtime import Activations
from .image_files import find_images
from .job import Job
from .photos import Photo, process_photos
from .plan import Plan, Planner
from .setups import Setup
from .sources import current_names, named_as_before, namesakes, require_successors
from .store import SETUP, SUMMARY, Record, Store, digest

# One machine may finish its images long before another.
_TIMEOUT = timedelta(days=30)
_LEAST_FOR_CONVERSION = 10

PathLike = str | os.PathLike[str]
Names = str | Iterable[str] | None
T = TypeVar("T")


class Project:
    """Images, a model, and an output folder that keeps a record of each finished image.

    A subclass sets `predictor` and `_jobs`, computes one image's result, and exports them all.
    Under `torchrun`, every process makes the same calls.

    Attributes:
        images: each image's path, and the name that it has in the results.
        notes: what the user should know of how the inputs were read.
        output: the output folder.
    """

    predictor: EvidencePredictor
    _jobs: dict[str, Job]
    _PICTURES: ClassVar[str]

    def __init__(
        self, inputs: list[Path], store: Store, *, pictures: bool, drop_missing: bool
    ) -> None:
        self.output, self._pictures, self._drop_missing = store.folder, pictures, drop_missing
        # `_results` is where new results go. It differs from `_store` while they are held.
        self._store = self._results = store
        self._failed: dict[str, str] = {}
        self._group = None
        if comm.get_world_size() > 1:
            self._group = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
        images, self.notes = find_images(inputs, self.output)
        earlier = self._on_main(store.images)
        self.images = named_as_before(images, earlier)
        self._namesakes = namesakes(self.images, earlier)
        # File names are chosen among all of these, so that no image takes an earlier one's files.
        self._all_names = list(dict.fromkeys([*earlier, *(image.name for image in self.images)]))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out of the output folder across several calls. Each call locks it too."""
        with self._store.locked() if comm.is_main_process() else nullcontext():
            yield

    def plan(self, images: Names = None, *, overwrite: bool = False) -> Plan:
        """What `label` would do with these arguments. Raises what it would, and changes nothing."""
        return self._on_main_locked(lambda: self._planner(images, overwrite).plan)

    def label(
        self,
        images: Names = None,
        *,
        overwrite: bool = False,
        on_plan: Callable[[Plan], object] = lambda plan: None,
        on_image: Callable[[str, str | None], object] = lambda name, error: None,
    ) -> Plan:
        """Predict the images that are new or have changed, and record each as it is done.

        Args:
            images: a name or several. No other image is read. The default is all of them.
            overwrite: predict them again, even with another model or with less evidence.
            on_plan: is called once, before the first prediction.
            on_image: is called after each image, with its name and why it failed, or None.

        Returns:
            The plan, with each pending image moved to `done` or `failed`.

        Raises:
            InputError: if a result or a file of the user's would be lost.
        """
        with self.locked():
            plan = self._on_main(lambda: self._planner(images, overwrite).prepare_store())
            self._refresh(may_write=comm.is_main_process())
            self._require_same_run()
            self._results = self._store.holding(self._setup.digest) if plan.holds else self._store
            on_plan(plan)
            failed: dict[str, str] = {}

            def record(photo: Photo, encoded: Activations) -> None:
                job = self._jobs[name := photo.file.name]
                content = self._predict(job, photo, encoded)
                self._results.commit(name, self._files(name), content, **job.fields(photo.digest))
                on_image(name, None)

            def note_failure(name: str, message: str) -> None:
                failed[name] = message
                on_image(name, message)

            files = [self._jobs[name].image for name in plan.share]
            process_photos(self.predictor, files, record, note_failure, previews=self._pictures)
            for failures in comm.all_gather(failed, self._group):
                plan.failed |= failures
        plan.done |= set(plan.pending) - plan.failed.keys()
        plan.pending = []
        self._failed = {n: why for n, why in self._failed.items() if n not in plan.done}
        self._failed |= plan.failed
        return plan

    def _predict(self, job: Job, photo: Photo, encoded: Activations) -> Any:
        """Draft the image's `_files` in `_store`, and return the content of its record."""
        raise NotImplementedError

    def _files(self, name: str) -> list[str]:
        """The files that an image gets in the output folder."""
        raise NotImplementedError

    def _refresh(self, *, may_write: bool = False) -> None:
        """Bring `_jobs` in step with what a person has put into the output folder since."""

    def _released_setup(self, record: Record) -> Setup | None:
        """The setup of a folder that release 0.1.0 wrote, given one of its records."""
        return None

    @cached_property
    def _setup(self) -> Setup:
        return Setup.of(self.predictor)

    def _stored_setup(self, store: Store) -> Setup | None:
        """The setup of the store's results, or None if they have to be replaced to tell."""
        if not (record := next(store.image_records(), None)):
            return self._setup
        content = store.content(SETUP)
        return Setup(**content) if content else self._released_setup(record)

    def _job(self, name: str) -> Job:
        if name not in self._jobs:
            raise InputError(f"No image is named '{name}'.{suggestion(str(name), self._jobs)}")
        return self._jobs[name]

    def _planner(self, images: Names, overwrite: bool) -> Planner:
        self._refresh()
        jobs = self._jobs if images is None else {n: self._job(n) for n in as_list(images)}
        earlier = self._store.images(None if images is None else jobs)
        planner = Planner(self._store, jobs, earlier, self._PICTURES, pictures=self._pictures)
        stored = self._stored_setup(self._store)
        planner.decide(self._setup, stored, overwrite=overwrite, drop_missing=self._drop_missing)
        for name in planner.plan.pending:
            ours = self._store.files(name)
            self._store.check_free(dict.fromkeys([*ours, *self._files(name)]), ours)
        return planner

    def _final_records(self) -> tuple[dict[str, Record], set[str]]:
        """The records that the final files are to list, in order, and the names to drop."""
        records = self._results.images()
        known = records if self._results is self._store else self._store.images() | records
        if not known and not self._failed:
            raise InputError(f"{self.output} holds no results for `export()`. Label images first.")
        names = current_names(self.images, known)
        dropped = {old for old, new in names.items() if old not in self._jobs and new in records}
        if self._drop_missing:
            dropped |= known.keys() - names.keys()
        require_successors(self.output, [], sorted(known.keys() - {*records, *dropped}))
        listed = records.keys() - dropped
        order = list(self._jobs)
        if listed - self._jobs.keys():
            before = (self._store.content(SUMMARY) or {}).get("images", [])
            order = [*before, *sorted(listed, key=PurePosixPath)]
        # The photos may have moved, and a record of version 1 does not know where its photo is.
        paths = {name: {"path": str(path)} for path, name in self.images}
        return {n: records[n] | paths.get(n, {}) for n in order if n in listed}, dropped

    def _on_main(self, call: Callable[[], T]) -> T:
        """Make `call` in the main process. All get its result, or raise its `InputError`."""
        try:
            outcome: Any = call() if comm.is_main_process() else None
        except InputError as error:
            outcome = error
        if isinstance(outcome := comm.all_gather(outcome, self._group)[0], InputError):
            raise outcome
        return outcome

    def _on_main_locked(self, call: Callable[[], T]) -> T:
        with self.locked():
            return self._on_main(call)

    def _require_same_run(self) -> None:
        if self._group is None:
            return
        evidence = {name: job.evidence.to_dict() for name, job in self._jobs.items()}
        run = digest([self._setup.digest, self._setup.aliases, evidence, self._store.is_open()])
        if len(set(comm.all_gather(run, self._group))) > 1:
            raise InputError(
                "All processes need the same model, settings, kind of hardware, images and "
                "evidence, and an `output` that they all see."
            )


def load_predictor(cfg: CfgNode, images: int) -> EvidencePredictor:
    """For a few images it stays in PyTorch, as they would be done before OpenVINO was ready."""
    cfg = with_evidence_keys(cfg)
    if images < _LEAST_FOR_CONVERSION and cfg.EVIDENCE.RUNTIME == "auto":
        cfg = overridden(cfg, {"EVIDENCE.RUNTIME": "pytorch"})
    return EvidencePredictor(cfg)


def as_list(given: Any) -> list[Any]:
    """A string or a path as a list of one string, None as an empty list, or an iterable's items."""
    if isinstance(given, str | os.PathLike):
        return [os.fspath(given)]
    return [] if given is None else list(given)
