"""What a run has to do, and what of earlier runs stays. Nothing here removes a result."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from detectron2.utils import comm

from ..data.files.images import open_image
from ..errors import InputError
from .corrections.file import CORRECTIONS
from .failures import failure_of
from .job import SET_EVIDENCE, Job
from .migration.records import cards_of, is_result_of
from .setups import Setup
from .sources import (
    current_names,
    photo_digest,
    photo_digests,
    require_same_photos,
    require_successors,
)
from .store import SETUP, Record, Store, digest

_EXPORT_AS_IS = "export them as they are with `export()`"


@dataclass
class Plan:
    """The state of a run's images, by name.

    Attributes:
        pending: the images to predict.
        done: the images whose result is up to date.
        failed: why an image has no new result. It keeps any earlier one.
        notes: what else the user should know.
        holds: whether the new results are of another model, setting or version. They then wait
            until the export replaces all the earlier ones.
    """

    pending: list[str] = field(default_factory=list)
    done: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    holds: bool = False

    @property
    def share(self) -> list[str]:
        """The pending images that this process predicts."""
        return self.pending[comm.get_rank() :: comm.get_world_size()]


class Planner:
    """Compares `jobs` with the `earlier` records of a locked store, both by image name.

    Args:
        picture_folder: where the images' pictures go.
        pictures: whether a result is incomplete without one.
    """

    def __init__(
        self,
        store: Store,
        jobs: Mapping[str, Job],
        earlier: dict[str, Record],
        picture_folder: str,
        *,
        pictures: bool,
    ) -> None:
        self._store, self._jobs, self._earlier = store, jobs, earlier
        self._picture_prefix, self._pictures = f"{picture_folder}/", pictures
        self._images = [job.image for job in jobs.values()]
        self._current_names = current_names(self._images, earlier)
        self._outdated_fields: dict[str, dict[str, Any]] = {}
        self.plan = Plan()

    def decide(
        self, setup: Setup, stored: Setup | None, *, overwrite: bool, drop_missing: bool
    ) -> None:
        """Fill in `plan`. Raises `InputError` if the run would lose or mix results.

        Args:
            setup: the run's.
            stored: that of the earlier results. If it is unknown, they are all replaced.
        """
        plan, folder, records = self.plan, self._store.folder, self._earlier
        same_setup = stored is not None and stored.digest == setup.digest
        missing = sorted(records.keys() - self._current_names.keys())
        if stored is None or overwrite:
            overwrite, self._setup, records = True, setup, {}
            if not same_setup:
                plan.holds, self._store = True, self._store.holding(setup.digest)
                # What an interrupted run holds for the new setup is not done again.
                records = self._store.images()
                require_successors(
                    folder, [n for n in missing if not (drop_missing or n in records)]
                )
        elif conflict := setup.conflict(stored):
            raise InputError(
                f"{folder} holds results of another model, method or setting: {conflict}. Choose "
                f"another `output`, replace them with `overwrite=True`, or {_EXPORT_AS_IS}."
            )
        else:
            self._setup = replace(stored, aliases=setup.aliases, source=setup.source)
        if missing and not drop_missing:
            plan.notes.append(
                f"{len(missing)} earlier image(s) are not among the inputs, such as {missing[0]}. "
                "Their results stay. `drop_missing=True` deletes them."
            )

        digests, plan.failed = photo_digests(i for i in self._images if i.name in records)
        if not overwrite:
            require_same_photos(folder, self._images, records, digests)
            self._require_evidence()
            self._require_corrections()
        may_predict = same_setup or overwrite
        for name, photo_hash in digests.items():
            self._compare(records[name], photo_hash, by_reading=may_predict)
        incomplete = {name for name in plan.done if not self._has_its_files(records[name])}
        if may_predict:
            plan.done -= incomplete
        elif incomplete:
            plan.notes.append(f"{len(incomplete)} lack a picture or map. `overwrite=True` adds it.")
        plan.pending = [n for n in self._jobs if n not in plan.done and n not in plan.failed]
        if not may_predict:
            self._require_finished(setup)
        if plan.done:
            plan.notes.append(f"{len(plan.done)} of {len(self._jobs)} images are done already.")

    def prepare_store(self) -> Plan:
        """Record the setup, and where the finished images' photos and evidence are now."""
        store, setup = self._store, asdict(self._setup)
        if store.content(SETUP) != setup:
            store.commit(SETUP, content=setup)
        for name in (
            [] if self.plan.holds else sorted(self.plan.done & self._outdated_fields.keys())
        ):
            content = store.content(name)
            if "review" in content:
                content["review"] |= self._jobs[name].description
            store.commit(name, (), content, kept=store.files(name), **self._outdated_fields[name])
        return self.plan

    def _compare(self, record: Record, photo_hash: str, *, by_reading: bool) -> None:
        """Count the image as done if its photo and evidence are those of its record.

        Args:
            by_reading: the evidence must also be read as before. Another version may read it
                otherwise, and its results must still export.
        """
        job = self._jobs[name := record["name"]]
        fields = job.fields(photo_hash)
        if not by_reading:
            fields["reading"] = record.get("reading")
        keys = {*fields, "correction"}
        changed = {key for key in keys if digest(fields.get(key)) != digest(record.get(key))}
        if changed:
            self._outdated_fields[name] = fields
        if record["format_version"] > 1 or job.correction:
            same = not changed & {"photo", "evidence", "reading", "correction", "new_classes"}
        else:
            try:
                content, card = self._store.content(name), self._released_cards.get(name, {})
                same = is_result_of(job, record, content, card, self._store.folder)
            except Exception as error:
                self.plan.failed[name], same = failure_of(job.image.path, error), False
        if same:
            self.plan.done.add(name)

    @cached_property
    def _released_cards(self) -> dict[str, dict[str, Any]]:
        return cards_of(self._store.folder)

    def _has_its_files(self, record: Record) -> bool:
        maps = [file for file in record["files"] if not file.startswith(self._picture_prefix)]
        if self._pictures and len(maps) == len(record["files"]):
            return False
        wanted = record["files"] if self._pictures else maps
        return all(self._store.has(record["name"], file) for file in wanted)

    def _require_evidence(self) -> None:
        """Refuse to drop all earlier evidence, or what came by an option that is now left out."""
        had_evidence: list[Job] = []
        forgotten: set[str] = set()
        for old, new in self._current_names.items():
            record, job = self._earlier[old], self._jobs[new]
            if new in self.plan.failed or SET_EVIDENCE in job.options:
                continue
            if record["format_version"] == 1:
                if self._store.content(old)["image"]["conditioning"] != "no_evidence":
                    had_evidence.append(job)
            elif SET_EVIDENCE in record["evidence_options"]:
                # A correction may also have taken a wrong tag away.
                if digest(record["evidence"]) != digest(job.evidence.to_dict()):
                    raise InputError(
                        f"The result of {new} in {self._store.folder} rests on corrected evidence. "
                        f"Give `{SET_EVIDENCE}` as before, undo the correction with "
                        "`overwrite=True`, or keep the results as they are with `export()`."
                    )
            elif record["evidence"]:
                had_evidence.append(job)
                if _statements(record["evidence"]) - _statements(job.evidence.to_dict()):
                    given: Counter[str] = Counter(record["evidence_options"])
                    forgotten.update(given - Counter(job.options))
        if forgotten or (had_evidence and not any(job.evidence for job in had_evidence)):
            options = " and ".join(f"`{option}`" for option in sorted(forgotten or ["evidence"]))
            raise InputError(
                f"The results in {self._store.folder} rest on evidence that this run lacks. Give "
                f"{options} as before, {_EXPORT_AS_IS}, or predict without that evidence with "
                "`overwrite=True`."
            )

    def _require_corrections(self) -> None:
        path = self._store.folder / CORRECTIONS
        if any("correction" in record for record in self._earlier.values()) and not path.exists():
            raise InputError(
                f"{path} is gone, and some results rest on it. Put it back, {_EXPORT_AS_IS}, or "
                "predict without the corrections with `overwrite=True`."
            )

    def _require_finished(self, setup: Setup) -> None:
        """Refuse to predict beside another setup's results. An unreadable image is only named."""
        # An accepted image has the same labels with any setup.
        accepted = [name for name in self.plan.pending if self._jobs[name].correction.accepted]
        for name in sorted(set(self.plan.pending) - set(accepted)):
            path = self._jobs[name].image.path
            try:
                photo_digest(path)
                open_image(path)
            except Exception as error:
                self.plan.failed[name] = failure_of(path, error)
                continue
            state = "or its evidence has changed" if name in self._earlier else "is new"
            raise InputError(
                f"{name} {state}, and results of {setup} cannot join those of {self._setup} in "
                f"{self._store.folder}. Choose another `output`, predict all again with "
                f"`overwrite=True`, or {_EXPORT_AS_IS}."
            )
        self.plan.pending = accepted


def _statements(evidence: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Each caption, tag, counted class and so on, with its field."""
    return {
        (kind, str(item))
        for kind, value in evidence.items()
        for item in (value if isinstance(value, list | dict) else [value])
    }
