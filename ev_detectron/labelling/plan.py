"""What a run has to do, and what of earlier runs stays. Nothing here removes a result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ..data.files.images import open_image
from ..errors import InputError
from ..inference import EvidencePredictor
from .collection import Job
from .failures import failure_of
from .migration.records import cards_of, is_result_of, released_setup
from .setups import Setup
from .sources import new_names, photo_digest, photo_digests, require_same_photos, require_successors
from .store import SETUP, Record, Store, digest


class RunOptions(NamedTuple):
    """
    Attributes:
        overwrite: predict every image again, even with another setup or without its evidence.
        drop_missing: delete the results of the images that the run was not given.
        export_only: predict nothing, and take the stored results whatever made them.
        evidence_flags: where the evidence came from, so that a forgotten source is noticed.
    """

    pictures: bool = True
    overwrite: bool = False
    drop_missing: bool = False
    export_only: bool = False
    evidence_flags: Sequence[str] = ()


@dataclass
class Plan:
    """
    Attributes:
        setup: that of the folder's results after the run.
        earlier: the records from before it.
        replaces_setup: whether new results are held until each of `earlier` has its successor.
        pending: the images to predict.
        done: those whose result stands.
        failed: by name, why an image has no new result.
    """

    setup: Setup
    earlier: dict[str, Record]
    replaces_setup: bool = False
    pending: list[str] = field(default_factory=list)
    done: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def record_fields(job: Job, photo: str, options: RunOptions) -> dict[str, Any]:
    """What a record says of its image. `photo` is the file's digest."""
    fields = {"path": str(job.image.path), "photo": photo, "evidence": job.evidence.to_dict()}
    return {**fields, "evidence_flags": sorted(options.evidence_flags)}


class Planner:
    """Compares a command with a locked folder."""

    def __init__(
        self, predictor: EvidencePredictor, jobs: Sequence[Job], store: Store, options: RunOptions
    ) -> None:
        self._predictor, self._store, self._options = predictor, store, options
        self._jobs = {job.image.name: job for job in jobs}
        self._images, self._earlier = [job.image for job in jobs], store.images()
        self._new_names = new_names(self._images, self._earlier)

    def plan(self, setup: Setup) -> Plan:
        """Raises `InputError` if the run would lose or mix results."""
        store, options, earlier = self._store, self._options, self._earlier
        stored = self._stored_setup(setup)
        alike = stored.digest == setup.digest
        if options.export_only:
            if not earlier:
                raise InputError(f"{store.folder} holds no results. Leave out --export-only.")
            if not stored.task:
                raise InputError(
                    f"{store.folder} does not name its classes. Give the model, method and "
                    "settings that made it."
                )
            return Plan(stored, earlier, notes=[f"Exporting the results of {stored}."])

        plan = Plan(setup if options.overwrite else stored, earlier)
        missing = sorted(earlier.keys() - self._new_names.keys())
        if options.overwrite and not alike:
            plan.replaces_setup = True
            store.hold(setup.digest)
            unreplaced = sorted(set(missing) - store.images().keys())
            require_successors(store.folder, [] if options.drop_missing else unreplaced)
        elif conflict := setup.conflict(plan.setup):
            raise InputError(
                f"{store.folder} holds results of another model, method or setting: {conflict}. "
                "Choose another --output, replace them with --overwrite, or export them as they "
                "are with --export-only."
            )
        if missing and not options.drop_missing:
            plan.notes.append(
                f"{len(missing)} earlier image(s) are not among the inputs, such as {missing[0]}. "
                "Their results stay. --drop-missing deletes them."
            )

        # What an interrupted run holds for the new setup is not done again.
        records = store.images() if plan.replaces_setup else {} if options.overwrite else earlier
        digests, plan.failed = photo_digests(i for i in self._images if i.name in records)
        if not options.overwrite:
            require_same_photos(store.folder, self._images, earlier, digests)
            self._require_evidence(plan.failed)
        plan.done = self._unchanged(records, digests, plan.failed)
        incomplete = {name for name in plan.done if not self._is_whole(records[name])}
        if alike or options.overwrite:
            plan.done -= incomplete
            plan.pending = [n for n in self._jobs if n not in plan.done and n not in plan.failed]
        else:
            self._require_finished(plan, setup)
            plan.notes.append(f"Exporting the results of {stored}.")
            if incomplete:
                plan.notes.append(f"{len(incomplete)} lack a picture or map. --overwrite adds it.")

        if plan.replaces_setup or not earlier or store.content(SETUP) is None:
            store.commit(SETUP, content=asdict(plan.setup))
        for name in () if plan.replaces_setup else sorted(plan.done):
            self._refresh(records[name], digests[name])
        return plan

    def _stored_setup(self, setup: Setup) -> Setup:
        if not self._earlier:
            return setup
        if content := self._store.content(SETUP):
            return Setup(**content)
        found = next(iter(self._earlier.values())).get("setup", "")
        return released_setup(found, self._predictor, setup, self._store)

    def _unchanged(
        self, records: Mapping[str, Record], digests: Mapping[str, str], failed: dict[str, str]
    ) -> set[str]:
        """The images whose photo and evidence are those of their record. Adds to `failed`."""
        store, unchanged = self._store, set()
        released = any(record["format_version"] == 1 for record in records.values())
        cards = cards_of(store.folder) if released else {}
        for name, photo in digests.items():
            job, record = self._jobs[name], records[name]
            if record["format_version"] > 1:
                same_evidence = digest(record["evidence"]) == digest(job.evidence.to_dict())
                same = same_evidence and record["photo"] == photo
            else:
                try:
                    content, card = store.content(name), cards.get(name, {})
                    same = is_result_of(job, record, content, card, store.folder)
                except Exception as error:
                    failed[name], same = failure_of(job.image.path, error), False
            if same:
                unchanged.add(name)
        return unchanged

    def _is_whole(self, record: Record) -> bool:
        files = record["files"]
        if self._options.pictures and not any(file.startswith("pictures/") for file in files):
            return False
        wanted = (f for f in files if self._options.pictures or not f.startswith("pictures/"))
        return all(self._store.has(record["name"], file) for file in wanted)

    def _require_evidence(self, failed: Mapping[str, str]) -> None:
        """Refuse to drop all earlier evidence, or what came by a flag that is now left out."""
        flags, informed = Counter(self._options.evidence_flags), []
        forgotten: set[str] = set()
        for old, new in self._new_names.items():
            record, evidence = self._earlier[old], self._jobs[new].evidence.to_dict()
            if new in failed:
                continue
            if record["format_version"] == 1:
                if self._store.content(old)["image"]["conditioning"] != "no_evidence":
                    informed.append(new)
            elif record["evidence"]:
                informed.append(new)
                if _statements(record["evidence"]) - _statements(evidence):
                    given: list[str] = record["evidence_flags"]
                    forgotten |= set(Counter(given) - flags)
        if forgotten or (informed and not any(self._jobs[name].evidence for name in informed)):
            lacking = " and ".join(sorted(forgotten)) or "--evidence"
            raise InputError(
                f"The results in {self._store.folder} rest on evidence that this command lacks. "
                f"Give {lacking} as before, export them as they are with --export-only, or predict "
                "without that evidence with --overwrite."
            )

    def _require_finished(self, plan: Plan, setup: Setup) -> None:
        """Refuse to predict beside another setup's results. An unreadable image is only named."""
        for path, name in self._images:
            if name in plan.done or name in plan.failed:
                continue
            try:
                photo_digest(path)
                open_image(path)
            except Exception as error:
                plan.failed[name] = failure_of(path, error)
                continue
            state = "or its evidence has changed" if name in self._earlier else "is new"
            raise InputError(
                f"{name} {state}, and results of {setup} cannot join those of {plan.setup} in "
                f"{self._store.folder}. Choose another --output, predict all again with "
                "--overwrite, or export what is there with --export-only."
            )

    def _refresh(self, record: Record, photo: str) -> None:
        """Bring a record to today's version, and note where its photo and evidence are now."""
        job = self._jobs[record["name"]]
        fields = record_fields(job, photo, self._options)
        if any(record.get(key) != fields[key] for key in ("path", "evidence_flags")):
            self._store.amend(job.image.name, self._store.content(job.image.name), **fields)


def _statements(evidence: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Each caption, tag, counted class and so on, with its field."""
    return {
        (kind, str(item))
        for kind, value in evidence.items()
        for item in (value if isinstance(value, list | dict) else [value])
    }
