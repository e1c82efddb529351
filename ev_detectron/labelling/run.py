"""A run over many images: its plan, the predictions of all processes, and the results."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from detectron2.utils import comm
from torch import distributed
from tqdm import tqdm

from ..errors import InputError
from ..inference import EvidencePredictor
from ..runtime import Activations
from .collection import Job
from .labeller import Labeller
from .migration.records import cards_of
from .photos import Photo, process_photos
from .plan import Plan, Planner, RunOptions, record_fields
from .setups import Setup
from .sources import new_names, require_successors
from .store import SUMMARY, Record, Store

# One machine may end its share long before another.
_PATIENCE = timedelta(days=30)


class Run:
    """Every process makes one, and calls `work`.

    The main one first locks the store and calls `prepare`. Afterwards it calls `conclude`, drafts
    the summary's files from the `results`, and commits them.
    """

    plan: Plan

    def __init__(
        self, predictor: EvidencePredictor, jobs: Sequence[Job], store: Store, options: RunOptions
    ) -> None:
        self._predictor, self._store, self._options = predictor, store, options
        self._jobs = {job.image.name: job for job in jobs}
        self.setup = Setup.of(predictor)
        self._group: Any = None

    def prepare(self) -> Plan:
        """Decide what to predict. Refuses a run that would lose a result or a user's file."""
        planner = Planner(self._predictor, list(self._jobs.values()), self._store, self._options)
        self.plan = plan = planner.plan(self.setup)
        for name in plan.pending:
            ours = self._store.files(name)
            self._store.check_free(dict.fromkeys([*ours, *self.labeller.files(name)]), ours)
        return plan

    @cached_property
    def labeller(self) -> Labeller:
        # No image may take the files of an earlier one.
        names = list({**self.plan.earlier, **self._jobs})
        return Labeller(self._predictor, self._store, names, pictures=self._options.pictures)

    def work(self, on_error: Callable[[str], None]) -> None:
        """Label this process's share. Afterwards, `plan.failed` has the failures of all."""
        if comm.get_world_size() > 1:
            self._join()
        plan, failed = self.plan, {}
        for message in plan.failed.values() if comm.is_main_process() else ():
            on_error(message)
        share = plan.pending[comm.get_rank() :: comm.get_world_size()]
        quiet = len(share) < 2 or not comm.is_main_process()

        def label(photo: Photo, encoded: Activations) -> None:
            job = self._jobs[name := photo.file.name]
            content = self.labeller.label(job, photo, encoded)
            fields = record_fields(job, photo.digest, self._options)
            self._store.commit(name, self.labeller.files(name), content, **fields)
            progress.update()

        def note(name: str, message: str) -> None:
            failed[name] = message
            on_error(message)
            progress.update()

        with tqdm(total=len(share), unit="image", disable=quiet) as progress:
            files = [self._jobs[name].image for name in share]
            process_photos(self._predictor, files, label, note, previews=self._options.pictures)
        for failures in self._gather(failed):
            plan.failed |= failures
        plan.done |= set(plan.pending) - plan.failed.keys()

    def conclude(self) -> tuple[dict[str, Record], set[str]]:
        """The records that the final files are to list, in order, and the names to drop."""
        plan, records = self.plan, self._store.images()
        known = {**plan.earlier, **records}
        names = new_names([job.image for job in self._jobs.values()], known)
        dropped = {old for old, new in names.items() if old not in self._jobs and new in records}
        if self._options.drop_missing:
            dropped |= known.keys() - names.keys()
        if plan.replaces_setup:
            require_successors(self._store.folder, [], sorted(known.keys() - {*records, *dropped}))
        listed = records.keys() - dropped
        order = list(self._jobs)
        if listed - self._jobs.keys():
            before = (self._store.content(SUMMARY) or {}).get("images", [])
            order = [*before, *sorted(listed, key=PurePosixPath)]
        # A record of version 1 does not know where its photo is.
        paths = {name: {"path": str(job.image.path)} for name, job in self._jobs.items()}
        return {n: paths.get(n, {}) | records[n] for n in order if n in listed}, dropped

    def results(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Each image's "image" entry, "annotations", and what its "review" card says."""
        for name in names:
            content = self._store.content(name)
            review = content["review"]
            if name in self.plan.done:
                job = self._jobs[name]
                review |= {"evidence": job.lines, "skipped": job.skipped}
            elif "evidence" not in review:
                card = self._earlier_cards.get(name, {})
                review |= {key: card.get(key, []) for key in ("evidence", "skipped")}
            if "picture" in review and not self._store.has(name, review["picture"]):
                del review["picture"], review["panel"]
            yield content

    @cached_property
    def _earlier_cards(self) -> dict[str, dict[str, Any]]:
        """Release 0.1.0 kept the evidence's words only in the report."""
        return cards_of(self._store.folder)

    def wait(self) -> None:
        """For every process, however long the main one takes to sum up."""
        self._gather(None)

    def _gather(self, value: Any) -> list[Any]:
        return comm.all_gather(value, self._group)

    def _join(self) -> None:
        self._group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        command = self.setup.digest, {name: job.evidence for name, job in self._jobs.items()}
        shared = (command, self.plan) if comm.is_main_process() else None
        main_command, self.plan = self._gather(shared)[0]
        if main_command != command or not self._store.is_open():
            raise InputError(
                "All processes need the same model, settings, kind of hardware, images and "
                "evidence, and an --output that they all see."
            )
        if self.plan.replaces_setup:
            self._store.hold(self.setup.digest)
