"""`corrections.jsonl`. A change appends the image's whole correction, which replaces its last."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import InputError, check_format_version, suggestion
from ...evidence import ClassNames, Evidence
from ..image_files import ImageFile
from ..sources import current_names
from .correction import Correction

CORRECTIONS, CORRECTIONS_VERSION = "corrections.jsonl", 1
_OURS = {"generator": "ev_detectron", "format_version": CORRECTIONS_VERSION}
_LINE_START = json.dumps(_OURS)[:-1].encode()


class CorrectionFile:
    """The corrections of an output folder. Only whoever has locked the folder may write.

    Attributes:
        by_name: each corrected image's.
        added_classes: every name that was no class of a model when it was given, in order.
    """

    def __init__(self, folder: Path) -> None:
        """Read the file, if there is one. Raises `InputError` for a bad line."""
        self.path = folder / CORRECTIONS
        self.by_name: dict[str, Correction] = {}
        self.added_classes: list[str] = []
        # Names in the lines that a person typed may be misspelt. Those in ours are meant.
        self._meant: dict[str, None] = {}
        self._accepted: dict[str, None] = {}
        self._lines, self._has_moved = 0, False
        self._stamp = _stamp(self.path)
        content = self.path.read_bytes() if self._stamp else b""
        whole, newline, last = content.rpartition(b"\n")
        # A loss of power can cut the last line short. The page never showed it as done.
        self._end = len(whole + newline) if _is_cut_short(last) else len(content)
        self._needs_newline = content[: self._end][-1:] not in (b"", b"\n")
        for number, line in enumerate(content[: self._end].splitlines(), start=1):
            try:
                if line.strip():
                    self._add(json.loads(line))
            except (ValueError, RecursionError) as error:
                reason = error if isinstance(error, InputError) else "This is not JSON."
                raise InputError(f"{self.path}, line {number}: {reason}") from None

    def _add(self, row: Any) -> None:
        if not isinstance(row, dict) or not isinstance(name := row.pop("file_name", None), str):
            raise InputError("Expected a JSON object with a 'file_name'.")
        check_format_version(row.pop("format_version", 1), CORRECTIONS_VERSION, "It")
        is_ours, added = row.pop("generator", None), row.pop("new_classes", [])
        if not isinstance(added, list) or not all(isinstance(item, str) for item in added):
            raise InputError("'new_classes' must be a list of names.")
        correction, earlier = Correction.parse(row), self.get(name)
        self.added_classes = list(dict.fromkeys([*self.added_classes, *added]))
        self._accepted |= dict.fromkeys(label["class"] for label in correction.labels or ())
        if is_ours:
            self._meant |= dict.fromkeys(correction.class_names)
        elif earlier:
            # As in any evidence file, typed rows add up.
            merged = Evidence(**earlier.given).merge(Evidence(**correction.given))
            fields = {key: getattr(merged, key) for key in {*earlier.given, *correction.given}}
            correction = earlier.with_fields(**fields)
        self._set(name, correction)

    def _set(self, name: str, correction: Correction) -> None:
        self._lines += 1
        self.by_name[name] = correction
        if not correction:
            del self.by_name[name]

    @property
    def has_changed(self) -> bool:
        """Whether something else has written to the file since it was read."""
        return _stamp(self.path) != self._stamp

    def _require_unchanged(self) -> None:
        if self.has_changed:
            raise InputError(f"{self.path} was edited meanwhile. Run the command again to read it.")

    def get(self, name: str) -> Correction:
        """An image's correction, which is empty if it has none."""
        return self.by_name.get(name) or Correction()

    def new_classes(self, classes: ClassNames, also: Iterable[str] = ()) -> list[str]:
        """The names that objects may have besides the model's. A name keeps its place."""
        of_other_models = [name for name in self._meant if classes.find(name) is None]
        names = dict.fromkeys([*self.added_classes, *self._accepted, *of_other_models, *also])
        return [name for name in names if name not in classes.names]

    def follow(self, images: Sequence[ImageFile], known: Iterable[str] = ()) -> list[str]:
        """Give each correction the name that its photo has now. Returns notes on the others.

        Args:
            known: the names of further images, which have results in the folder.
        """
        paths = {name: dict(found.photo) for name, found in self.by_name.items()}
        moves = current_names(images, paths)
        self._has_moved |= any(old != new for old, new in moves.items())
        self.by_name = {moves.get(name, name): found for name, found in self.by_name.items()}
        names = {*known, *(image.name for image in images)}
        unknown = sorted(self.by_name.keys() - names)
        return [
            f"{len(unknown)} line(s) of {self.path} name no image, such as {name}."
            + suggestion(name, sorted(names))
            for name in unknown[:1]
        ]

    @contextmanager
    def saving(
        self, name: str, correction: Correction, new_classes: Sequence[str]
    ) -> Iterator[None]:
        """Have an image's correction on disk. If that or the block fails, the file is as it was."""
        line = b"\n" * self._needs_newline + _line(name, correction, new_classes)
        self._require_unchanged()
        is_new = not self.path.exists()
        with self.path.open("ab", buffering=0) as file:
            try:
                file.truncate(self._end)
                written = 0
                while written < len(line):
                    written += file.write(line[written:])
                os.fsync(file.fileno())
                if is_new:
                    _sync_folder(self.path.parent)
                yield
            except Exception:
                file.truncate(self._end)
                raise
            finally:
                self._stamp = _stamp(self.path)
        self._end, self._needs_newline = self._end + len(line), False
        self.added_classes = list(new_classes)
        self._set(name, correction)

    def compact(self, new_classes: Sequence[str], *, only_if_moved: bool = False) -> None:
        """Leave one line for each corrected image, under its present name."""
        if not self._has_moved and (only_if_moved or self._lines == len(self.by_name)):
            return
        self._require_unchanged()
        draft = self.path.with_name(f".{CORRECTIONS}.draft")
        try:
            with draft.open("wb") as file:
                file.writelines(_line(*pair, new_classes) for pair in self.by_name.items())
                file.flush()
                os.fsync(file.fileno())
            self._end, self._needs_newline = draft.replace(self.path).stat().st_size, False
        finally:
            draft.unlink(missing_ok=True)
        self._lines, self._has_moved, self._stamp = len(self.by_name), False, _stamp(self.path)


def _line(name: str, correction: Correction, new_classes: Sequence[str]) -> bytes:
    notes: Mapping[str, Any] = {"new_classes": new_classes, "photo": correction.photo}
    row = {**_OURS, "file_name": name, **correction.to_dict()}
    return f"{json.dumps(row | {key: value for key, value in notes.items() if value})}\n".encode()


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


def _is_cut_short(last: bytes) -> bool:
    if not _LINE_START.startswith(last.rstrip(b"\0")[: len(_LINE_START)]):
        return False
    try:
        json.loads(last)
    except ValueError:
        return True
    return False


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
