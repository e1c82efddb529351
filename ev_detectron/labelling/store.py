"""An output folder that can be stopped at any moment, and knows which of its files are ours.

A hidden folder holds a record for each finished image, and one for the files that sum up a run.
A record lists its files with their digests, and is written before them. So whatever stands in the
output folder without being in a record, or has changed since, is the user's and is left alone.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError, check_format_version

STORE_VERSION = 1
_HIDDEN = ".ev_detectron"
# No image has this name.
SUMMARY = "/"

Record = dict[str, Any]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def within_limit(stem: str) -> str:
    """A relative path whose last part leaves room for a suffix in a file system's 255 bytes."""
    folder, slash, name = stem.rpartition("/")
    return (
        stem if len(os.fsencode(name)) <= 240 else f"{folder}{slash}{name[:50]}_{digest(name)[:16]}"
    )


def _file_digest(path: Path) -> str:
    if path.is_symlink():
        return digest(os.readlink(path))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def written_files(folder: Path) -> set[Path]:
    """What runs wrote, if `folder` is an output folder."""
    return {folder / name for record in Store(folder).records() for name in record["files"]}


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._hidden = folder, folder / _HIDDEN
        self._scratch = self._hidden / "scratch"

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
            self._scratch.mkdir()
            try:
                yield
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def is_open(self) -> bool:
        """Whether this process sees the folder that the planning one has locked."""
        return self._scratch.is_dir()

    def records(self) -> Iterator[Record]:
        """All of them, without their content."""
        return map(_read_record, sorted(self._hidden.glob("*.jsonl")))

    def content(self, name: str) -> Any:
        return json.loads(self._record_path(name).read_bytes().splitlines()[1])

    def scratch_file(self, owner: str, name: str) -> Path:
        """Where to write a file that `commit` is to put in its place."""
        return self._scratch / digest([owner, name])

    def commit(self, name: str, files: Iterable[str], content: Any = None, **fields: Any) -> None:
        """Record what `name` has in its scratch files, and move those into the output folder."""
        drafts = {file: self.scratch_file(name, file) for file in files}
        digests = {file: _file_digest(draft) for file, draft in drafts.items()}
        record = {"format_version": STORE_VERSION, "name": name, **fields, "files": digests}
        draft = self.scratch_file(name, _HIDDEN)
        draft.write_text(f"{json.dumps(record)}\n{json.dumps(content)}\n")
        self.check_free(drafts)
        _move(draft, self._record_path(name))
        for file, draft in drafts.items():
            (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
            _move(draft, self.folder / file)

    def replace_summary(self, files: Iterable[str]) -> None:
        """`commit` the files that sum up a run, in place of those of the last."""
        if (path := self._record_path(SUMMARY)).exists():
            old = _read_record(path)
            self.check_free(old["files"], old["files"])
            self.discard(old)
        self.commit(SUMMARY, files)

    def is_whole(self, record: Record) -> bool:
        return all(os.path.lexists(self.folder / file) for file in record["files"])

    def check_free(self, files: Iterable[str], ours: Mapping[str, str] | None = None) -> None:
        """
        Args:
            ours: the digests of those that may be replaced, as we wrote them.
        """
        for file in files:
            path, expected = self.folder / file, (ours or {}).get(file)
            if os.path.lexists(path) and not expected:
                raise InputError(
                    f"{path} was not written by ev-detectron. Choose another --output."
                )
            if os.path.lexists(path) and _file_digest(path) != expected:
                raise InputError(
                    f"{path} has changed since ev-detectron wrote it. Move it away, or choose "
                    "another --output."
                )

    def discard(self, record: Record) -> None:
        """Remove a record and its files, which `check_free` must have passed."""
        for file in record["files"]:
            # A record from elsewhere must reach nothing outside the folder.
            if ".." not in Path(file).parts and not Path(file).is_absolute():
                (self.folder / file).unlink(missing_ok=True)
        self._record_path(record["name"]).unlink()

    def _record_path(self, name: str) -> Path:
        return self._hidden / f"{digest(name)[:32]}.jsonl"


def _read_record(path: Path) -> Record:
    with path.open("rb") as file:
        try:
            record = json.loads(file.readline())
        except ValueError:
            raise InputError(f"{path} is damaged. Choose another --output.") from None
    check_format_version(record.get("format_version"), STORE_VERSION, str(path))
    return record


def _move(draft: Path, target: Path) -> None:
    if not draft.is_symlink():
        # After a loss of power, a renamed file could otherwise be empty.
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
    draft.replace(target)
