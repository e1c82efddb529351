"""An output folder that can be stopped at any moment, and knows which of its files are ours.

A hidden folder holds a record for each finished image, one for the setup, and one for the files
that sum up a run. A record lists its files with their digests. Whatever stands in the output folder
without being in a record, or has changed since, is the user's and is left alone.

A record and its files are drafted together in `scratch/`. One rename moves them to `ready/`, and
only then do they replace their predecessors. The next run completes what a killed one left there.
Results of a new setup wait in `held/` until all of them can replace the old ones.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError, check_format_version

STORE_VERSION = 2
_HIDDEN, _DRAFT_RECORD = ".ev_detectron", "record.jsonl"
# No image has these names.
SUMMARY, SETUP = "/", "/setup"

Record = dict[str, Any]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def within_limit(stem: str) -> str:
    """A relative path whose last part leaves room for a suffix in a file system's 255 bytes."""
    folder, slash, name = stem.rpartition("/")
    return (
        stem if len(os.fsencode(name)) <= 240 else f"{folder}{slash}{name[:50]}_{digest(name)[:16]}"
    )


def file_digest(path: Path) -> str:
    """Of a file's bytes, or of where a symbolic link points."""
    if path.is_symlink():
        return digest(os.readlink(path))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def written_files(folder: Path) -> set[Path]:
    """What runs wrote or were about to, if `folder` is an output folder."""
    patterns = ("*.jsonl", "*/*.jsonl", "ready/*/*.jsonl", "*/ready/*/*.jsonl")
    paths = (path for pattern in patterns for path in (folder / _HIDDEN).glob(pattern))
    return {folder / file for record in _read_records(paths) for file in record["files"]}


class Store:
    """
    Args:
        part: names a separate set of records, so that two commands can share an output folder.
    """

    def __init__(self, folder: Path, part: str = "") -> None:
        self.folder, self._hidden = folder, folder / _HIDDEN / part
        self._scratch, self._ready = self._hidden / "scratch", self._hidden / "ready"
        self._held: Path | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For the one process that plans a run and sums it up."""
        self._hidden.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._hidden / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another run is writing to {self.folder}.") from None
        with lock:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._check_drafts(_drafts_in(self._ready))
            self._publish_ready()
            self._scratch.mkdir()
            try:
                yield
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def is_open(self) -> bool:
        """Whether this process sees the folder that the planning one has locked."""
        return self._scratch.is_dir()

    def hold(self, setup_digest: str) -> None:
        """From now on, keep commits aside until the summary's. Earlier held ones count again."""
        self._held = self._hidden / "held" / setup_digest[:32]
        shutil.rmtree(self._held / _key(SUMMARY), ignore_errors=True)

    def images(self) -> dict[str, Record]:
        """The images' records by name, without their content. After `hold`, the held ones."""
        paths = self._held.glob("*/*.jsonl") if self._held else self._hidden.glob("*.jsonl")
        return {r["name"]: r for r in _read_records(paths) if r["name"] not in (SUMMARY, SETUP)}

    def files(self, name: str) -> dict[str, str]:
        """The digests of the files that `name` has in the output folder."""
        path = self._record_path(name)
        return _read_record(path)["files"] if path.exists() else {}

    def content(self, name: str) -> Any:
        """What was last committed for `name`, or None."""
        path = self._latest_path(name)
        try:
            return json.loads(path.read_bytes().partition(b"\n")[2]) if path.exists() else None
        except ValueError:
            raise InputError(f"{path} is damaged. Choose another --output.") from None

    def has(self, name: str, file: str) -> bool:
        """Whether a file of the record that `images` gives for `name` is still there."""
        path = self._held / _key(name) / _key(file) if self._held else self.folder / file
        return os.path.lexists(path)

    def scratch_file(self, owner: str, name: str) -> Path:
        """Where to write a file that `commit` is to put in its place."""
        (drafts := self._scratch / _key(owner)).mkdir(exist_ok=True)
        return drafts / _key(name)

    def commit(
        self,
        name: str,
        files: Iterable[str] = (),
        content: Any = None,
        *,
        kept: Mapping[str, str] | None = None,
        drops: Iterable[str] = (),
        **fields: Any,
    ) -> None:
        """Replace the record of `name` and its files, all or nothing.

        Args:
            files: those that are drafted in scratch files.
            kept: the digests of further files, which stay as they are. Its other old ones go.
            drops: names whose records and files go too.
            fields: for the record's first line, which `images` returns.
        """
        digests = {file: file_digest(self.scratch_file(name, file)) for file in files}
        record = {"format_version": STORE_VERSION, "name": name, **fields}
        record |= {"files": {**(kept or {}), **digests}, "drops": sorted(drops)}
        draft = self.scratch_file(name, "").with_name(_DRAFT_RECORD)
        # An attempt that ran out of memory may have left part of a file.
        for unused in set(draft.parent.iterdir()) - {draft.with_name(_key(f)) for f in digests}:
            unused.unlink()
        draft.write_text(
            f"{json.dumps(record, sort_keys=True, default=str)}\n{json.dumps(content)}\n"
        )
        for path in draft.parent.iterdir():
            # After a loss of power, a renamed file could otherwise be empty.
            with path.open("r+b") as file:
                os.fsync(file.fileno())

        if not self._held:
            self._check_drafts([draft.parent])
            self._ready.mkdir(exist_ok=True)
            self._publish(draft.parent.replace(self._ready / _key(name)))
            return
        self._held.mkdir(parents=True, exist_ok=True)
        if (waiting := self._held / _key(name)).exists():
            shutil.rmtree(waiting.replace(draft.parent.with_suffix(".old")))
        draft.parent.replace(waiting)
        if name == SUMMARY:
            self._check_drafts(_drafts_in(self._held))
            self._held.replace(self._ready)
            self._held = None
            self._publish_ready()

    def amend(self, name: str, content: Any, **fields: Any) -> None:
        """Rewrite a record that is not held, and leave its files as they are."""
        self.commit(name, (), content, kept=self.files(name), **fields)

    def check_free(self, files: Iterable[str], ours: Mapping[str, str]) -> None:
        """
        Args:
            ours: the digests of those that may be replaced, as we wrote them.
        """
        for file in files:
            if not os.path.lexists(path := self.folder / file):
                continue
            if file not in ours:
                raise InputError(
                    f"{path} was not written by ev-detectron. Move it away, or choose another "
                    "--output."
                )
            if file_digest(path) != ours[file]:
                raise InputError(
                    f"{path} has changed since ev-detectron wrote it. Move it away, or choose "
                    "another --output."
                )

    def _check_drafts(self, folders: Iterable[Path]) -> None:
        for drafts in folders:
            record = _read_record(drafts / _DRAFT_RECORD)
            self.check_free(_drafted(drafts, record), self.files(record["name"]))

    def _publish_ready(self) -> None:
        for drafts in _drafts_in(self._ready):
            self._publish(drafts)
        shutil.rmtree(self._ready, ignore_errors=True)

    def _publish(self, drafts: Path) -> None:
        """Each step can be repeated, as the old record stays until the last."""
        record = _read_record(drafts / _DRAFT_RECORD)
        for file in _drafted(drafts, record):
            (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
            (drafts / _key(file)).replace(self.folder / file)
        self._remove_files(record["name"], but=record["files"])
        for name in record["drops"]:
            self._remove_files(name, but={})
            self._record_path(name).unlink(missing_ok=True)
        (drafts / _DRAFT_RECORD).replace(self._record_path(record["name"]))
        drafts.rmdir()

    def _remove_files(self, name: str, but: Mapping[str, str]) -> None:
        for file, written in self.files(name).items():
            path = self.folder / file
            if file not in but and os.path.lexists(path) and file_digest(path) == written:
                path.unlink()

    def _record_path(self, name: str) -> Path:
        return self._hidden / f"{_key(name)}.jsonl"

    def _latest_path(self, name: str) -> Path:
        if self._held and (path := self._held / _key(name) / _DRAFT_RECORD).exists():
            return path
        return self._record_path(name)


def _key(name: str) -> str:
    return digest(name)[:32]


def _drafts_in(folder: Path) -> list[Path]:
    """The folders of drafts, with the summary's last."""
    found = (path.parent for path in folder.glob(f"*/{_DRAFT_RECORD}"))
    return sorted(found, key=lambda drafts: (drafts.name == _key(SUMMARY), drafts))


def _drafted(drafts: Path, record: Record) -> list[str]:
    return [file for file in record["files"] if (drafts / _key(file)).exists()]


def _read_records(paths: Iterable[Path]) -> Iterator[Record]:
    for path in sorted(paths):
        # Another process may have just published it.
        with suppress(FileNotFoundError):
            yield _read_record(path)


def _read_record(path: Path) -> Record:
    with path.open("rb") as file:
        try:
            record = json.loads(file.readline())
        except ValueError:
            raise InputError(f"{path} is damaged. Choose another --output.") from None
    check_format_version(record.get("format_version"), STORE_VERSION, str(path))
    # A record from elsewhere must reach nothing outside the folder.
    if any(".." in Path(file).parts or Path(file).is_absolute() for file in record["files"]):
        raise InputError(f"{path} is damaged. Choose another --output.")
    return record
