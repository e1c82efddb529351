"""Predicting for image files, into a folder with `predictions.json` and pictures."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import pycocotools.mask as mask_util
from PIL import Image

from ..data.images import IMAGE_SUFFIXES
from ..errors import InputError
from ..evaluation import PRESENTERS
from ..evaluation.pictures import draw_panels
from ..evidence import Evidence
from ..evidence.words import fold
from ..modeling import Activations
from .map_folder import MapFolder, is_own_map
from .photos import ImageFile, Photo
from .predictor import EvidencePredictor

PREDICTIONS_VERSION = 1
# The first bytes of our predictions file, by which it is told from a user's own.
_OPENING = '{"info": {"generator": "ev_detectron", '


def find_images(inputs: Sequence[Path], output_dir: Path) -> list[ImageFile]:
    """The images in `inputs`, each named relative to its input folder."""
    pictures = (output_dir / "pictures").resolve()
    found: dict[Path, str] = {}
    for given in inputs:
        source = Path(os.path.abspath(given))
        if not source.exists():
            raise InputError(f"{given} does not exist.")
        if source.resolve().is_relative_to(pictures):
            raise InputError(f"{given} is where the pictures go. Choose another --output.")
        if source.is_file():
            found.setdefault(source, source.name)
        for path in sorted(source.rglob("*")) if source.is_dir() else []:
            relative = path.relative_to(source)
            hidden = any(part.startswith(".") for part in relative.parts)
            is_image = path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()
            if is_image and not hidden and not _is_result(path, output_dir):
                found.setdefault(path, relative.as_posix())
    if not found:
        raise InputError(
            f"No image ({', '.join(IMAGE_SUFFIXES)}) in {', '.join(map(str, inputs))}."
        )
    if len(set(found.values())) < len(found):
        common = os.path.commonpath(list(found))
        found = {path: path.relative_to(common).as_posix() for path in found}
    return [ImageFile(path, name) for path, name in found.items()]


def _is_result(path: Path, output_dir: Path) -> bool:
    path = path.resolve()
    if path.is_relative_to((output_dir / "pictures").resolve()):
        return True
    return path.suffix == ".png" and path.is_relative_to(output_dir.resolve()) and is_own_map(path)


def check_is_folder(output_dir: Path) -> None:
    if output_dir.exists() and not output_dir.is_dir():
        raise InputError(f"--output {output_dir} is a file, not a folder.")


def check_output_dir(output_dir: Path, *, pictures: bool) -> None:
    """Only the results of an earlier run may be replaced."""
    check_is_folder(output_dir)
    final, partial = _prediction_files(output_dir)
    if final.exists() and not _is_ours(final):
        raise InputError(f"{final} was not written by ev-detectron. Choose another --output.")
    earlier_run = final.exists() or partial.exists()
    if pictures and not earlier_run and any((output_dir / "pictures").glob("*")):
        raise InputError(f"{output_dir / 'pictures'} holds other files. Choose another --output.")


def _prediction_files(output_dir: Path) -> tuple[Path, Path]:
    return output_dir / "predictions.json", output_dir / "predictions.json.partial"


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING.encode()


class FolderPrediction:
    """Streams annotations to disk. An earlier result stays until the new one is whole."""

    def __init__(
        self,
        predictor: EvidencePredictor,
        images: Sequence[ImageFile],
        output_dir: Path,
        *,
        pictures: bool,
    ) -> None:
        self._predictor, self._output_dir, self._pictures = predictor, output_dir, pictures
        model, names = predictor.model, [image.name for image in images]
        self._presenter = PRESENTERS[model.task](model.classes, model.domains)
        self._maps = {one: MapFolder(output_dir, one, names) for one in self._presenter.map_names}
        self._images: list[dict[str, Any]] = []
        self._num_annotations = 0

    def __enter__(self) -> "FolderPrediction":
        self._output_dir.mkdir(parents=True, exist_ok=True)
        self._file = _prediction_files(self._output_dir)[1].open("w")
        info = {"format_version": PREDICTIONS_VERSION, "method": self._predictor.conditioned.method}
        self._file.write(f'{_OPENING}{json.dumps(info)[1:]},\n"annotations": [')
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        with self._file:
            if kind is not None or not self._images:
                return
            model = self._predictor.model
            pairs = zip(model.classes.category_ids, model.classes.names, strict=True)
            categories = json.dumps([{"id": number, "name": name} for number, name in pairs])
            # Given categories, pycocotools wants one in every annotation.
            listed = "" if model.task == "caption" else f'"categories": {categories},\n'
            self._file.write(f'],\n{listed}"images": {json.dumps(self._images)}}}\n')
        final, partial = _prediction_files(self._output_dir)
        partial.replace(final)

    def add(self, photo: Photo, encoded: Activations, evidence: Evidence) -> tuple[str, list[str]]:
        """Predict one image. Returns what became of its evidence, and the changes in words."""
        image, conditioned, presenter = photo.file, self._predictor.conditioned, self._presenter
        after = conditioned.predict(encoded, evidence, presenter.output)
        plain_output = presenter.output if self._pictures else presenter.quick_output
        before = conditioned.predict(encoded, None, plain_output)

        entry = {
            "id": len(self._images) + 1,
            "file_name": image.name,
            "height": photo.height,
            "width": photo.width,
            "conditioning": after["conditioning"],
            "readings": after["readings"],
        }
        annotations, maps = presenter.export(after, {**entry, "image_id": entry["id"]})
        for name, encoded_map in maps.items():
            entry[f"{name}_file_name"] = self._maps[name].save(image.name, encoded_map)
        self._images.append(entry)
        for annotation in annotations:
            self._write_annotation(annotation)
        if self._pictures:
            panels = presenter.panels(photo.preview, before, after, _summary(evidence))
            self._save(draw_panels(panels), image.name)
        changes = presenter.describe_changes(before, after)
        read = [_in_words(one) for one in after["readings"] if _is_news(one)]
        return after["conditioning"], [*read, *(changes or [presenter.unchanged])]

    def _write_annotation(self, result: dict[str, Any]) -> None:
        self._num_annotations += 1
        annotation = {"id": self._num_annotations, **result}
        if box := result.get("bbox"):
            mask = result.get("segmentation")
            annotation.update(
                area=float(mask_util.area(mask)) if mask else box[2] * box[3], iscrowd=0
            )
        self._file.write(("\n" if self._num_annotations == 1 else ",\n") + json.dumps(annotation))

    def _save(self, picture: Image.Image, name: str) -> None:
        # The old suffix stays, so that a.jpg and a.png get a picture each.
        path = self._output_dir / "pictures" / (name if name.endswith(".jpg") else f"{name}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=90)


def _is_news(reading: dict[str, Any]) -> bool:
    return reading["source"] == "captions" or fold(reading["words"]) != fold(reading["class"])


def _in_words(reading: dict[str, Any]) -> str:
    amount = "no " if not reading["present"] else f"{reading['count']} x " * bool(reading["count"])
    return f'read "{reading["words"]}" as {amount}{reading["class"]}'


def _summary(evidence: Evidence) -> str:
    parts = [f'"{caption}"' for caption in evidence.captions]
    parts += [*evidence.tags, *(f"no {name}" for name in evidence.absent_tags)]
    parts += [f"{count} {name}" for name, count in evidence.counts.items()]
    parts += ["nothing else"] * evidence.tags_exhaustive
    parts += [f"{key}: {value}" for key, value in evidence.extra.items()]
    return ", ".join(parts) or "no evidence"
