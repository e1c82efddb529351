"""An output folder that can be stopped at any moment, and knows which of its files are ours.

A hidden folder holds a record for each finished image, one for the setup, and one for the files
that sum up a run. A record lists its files with their digests. Whatever stands in the output folder
without being in a record, or has changed since, is the user's and is left alone.

A record and its files are drafted together in `scratch/`. One rename moves them to `ready/`, and
only then do they replace their predecessors. The next run completes what a killed one left there.
Results of a new setup wait in `held/` until all of them can replace the old ones.
"""

import copy
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError, check_format_version

STORE_VERSION = 2
_HIDDEN, _DRAFT_RECORD, _DRAFT_DROPS = ".ev_detectron", "record.jsonl", "drops.json"
# No image's name starts with a slash.
SUMMARY, SETUP, PHOTO_FOLDERS = "/", "/setup", "/photos"

Record = dict[str, Any]


def digest(value: Any) -> str:
    """The SHA-256 of a value's JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def within_limit(stem: str) -> str:
    """A relative path whose last part leaves room for a suffix in a file system's 255 bytes."""
    folder, slash, name = stem.rpartition("/")
    return (
        stem if len(os.fsencode(name)) <= 240 else f"{folder}{slash}{name[:50]}_{digest(name)[:16]}"
    )


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes, or of where a symbolic link points."""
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
    """The records of an output folder, and the files that they list.

    Args:
        part: names a separate set of records, so that two commands can share an output folder.
        is_ours: whether a file that is in no record may be replaced.
    """

    def __init__(
        self, folder: Path, part: str = "", *, is_ours: Callable[[Path], bool] = lambda path: False
    ) -> None:
        self.folder, self._hidden, self._is_ours = folder, folder / _HIDDEN / part, is_ours
        self._scratch, self._ready = self._hidden / "scratch", self._hidden / "ready"
        self._held: Path | None = None
        self._thread_lock, self._is_locked = threading.RLock(), False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder, and finish what a killed run left. Other threads wait. It nests."""
        with self._thread_lock, nullcontext() if self._is_locked else self._file_lock():
            yield

    @contextmanager
    def _file_lock(self) -> Iterator[None]:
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
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False
                shutil.rmtree(self._scratch, ignore_errors=True)

    def is_open(self) -> bool:
        """Whether this process sees the folder that the main process has locked."""
        return self._scratch.is_dir()

    def holding(self, setup_digest: str) -> "Store":
        """A view whose commits wait until the summary's. Its images are those that wait."""
        view = copy.copy(self)
        view._held = self._hidden / "held" / setup_digest[:32]
        return view

    def image_records(self) -> Iterator[Record]:
        """Each image's record, without its content."""
        paths = self._held.glob("*/*.jsonl") if self._held else self._hidden.glob("*.jsonl")
        return (r for r in _read_records(paths) if not r["name"].startswith("/"))

    def images(self, names: Iterable[str] | None = None) -> dict[str, Record]:
        """The images' records by name. Given `names`, no other is read."""
        paths = map(self._latest_path, names or ())
        records = self.image_records() if names is None else _read_records(paths)
        return {record["name"]: record for record in records}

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
            raise _damaged(path) from None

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
        record["files"] = {**(kept or {}), **digests}
        draft = self.scratch_file(name, "").with_name(_DRAFT_RECORD)
        # An attempt that ran out of memory may have left part of a file.
        for unused in set(draft.parent.iterdir()) - {draft.with_name(_key(f)) for f in digests}:
            unused.unlink()
        draft.write_text(
            f"{json.dumps(record, sort_keys=True, default=str)}\n{json.dumps(content)}\n"
        )
        if drops := sorted(drops):
            draft.with_name(_DRAFT_DROPS).write_text(json.dumps(drops))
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
            self._publish_ready()

    def check_free(self, files: Iterable[str], ours: Mapping[str, str]) -> None:
        """Raise `InputError` if writing `files` would replace a file of the user's.

        Args:
            ours: the digests of those that may be replaced, as we wrote them.
        """
        for file in files:
            if not os.path.lexists(path := self.folder / file):
                continue
            if not (file_digest(path) == ours[file] if file in ours else self._is_ours(path)):
                state = "has changed since ev-detectron wrote it"
                state = state if file in ours else "was not written by ev-detectron"
                raise InputError(f"{path} {state}. Move it away, or choose another `output`.")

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
        self._remove_files(record["name"], keep=record["files"])
        if (drops := drafts / _DRAFT_DROPS).exists():
            for name in json.loads(drops.read_text()):
                self._remove_files(name, keep={})
                self._record_path(name).unlink(missing_ok=True)
            drops.unlink()
        (drafts / _DRAFT_RECORD).replace(self._record_path(record["name"]))
        drafts.rmdir()

    def _remove_files(self, name: str, keep: Mapping[str, str]) -> None:
        for file, written in self.files(name).items():
            path = self.folder / file
            if file not in keep and os.path.lexists(path) and file_digest(path) == written:
                path.unlink()

    def _record_path(self, name: str) -> Path:
        return self._hidden / f"{_key(name)}.jsonl"

    def _latest_path(self, name: str) -> Path:
        # A summary that is still held is left over from a commit that was refused or killed.
        held = self._held / _key(name) / _DRAFT_RECORD if self._held and name != SUMMARY else None
        return held if held and held.exists() else self._record_path(name)


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Choose another `output`.")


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
            raise _damaged(path) from None
    check_format_version(record.get("format_version"), STORE_VERSION, str(path))
    # A record from elsewhere must reach nothing outside the folder.
    if any(".." in Path(file).parts or Path(file).is_absolute() for file in record["files"]):
        raise _damaged(path)
    return record
