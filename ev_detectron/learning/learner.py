"""`learn`: read the inputs, teach a student, check it on held-out images, and write it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from detectron2.config import CfgNode

from ..config import with_evidence_keys
from ..errors import InputError, require, suggestion
from ..evidence import ClassNames, read_claims
from ..inference import EvidencePredictor
from ..labelling.base import PathLike, as_list
from ..labelling.reopening.model import config_of_folder
from ..labelling.setups import Setup
from ..labelling.sources import photo_digest
from ..labelling.store import digest
from ..loading import load_config
from ..loading.config_files import overridden
from ..loading.model_folders import is_model_folder, model_folder_of, read_model_file
from ..loading.refiners import attach_refiner
from .checked_teaching import teach_and_check
from .class_list import choose_classes
from .clicks import with_clicks
from .examples import Example, most_useful, shuffled, split
from .folder import check_output, drafting, write_model
from .report import LearningReport
from .sources import Sources
from .student import Student
from .work import Progress, Work

MAX_IMAGES = 1000
# The evidence is read of this many times as many images as are used.
_POOL_FACTOR = 10


def learn(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    model: PathLike | CfgNode | None = None,
    evidence: PathLike | Iterable[PathLike] = (),
    labels: PathLike | Iterable[PathLike] = (),
    classes: Iterable[str] = (),
    add_classes: Iterable[str] = (),
    columns: Mapping[str, str] | None = None,
    exhaustive: bool = False,
    crowds: str = "",
    masks: str | None = None,
    max_images: int = MAX_IMAGES,
    seed: int = 0,
    overwrite: bool = False,
    on_note: Callable[[str], object] = lambda note: None,
    on_progress: Progress = lambda stage, done, total: None,
) -> LearningReport:
    """Learn from a collection, and write a model folder. It prints nothing.

    Example:
        print(learn("photos", "my-model", evidence="tags.csv", add_classes=["helmet"]))
        predictor = EvidencePredictor.from_model("my-model")

    Args:
        inputs: image files, folders of them, or folders that `predict` wrote.
        model: to start from, as a name, a model folder or a config. By default it is the one that
            labelled the first folder of labels, or else "detr-coco". It is never changed.
        evidence, columns, exhaustive: as for `LabellingProject`.
        labels: COCO files. An image in one has all its objects of that file's classes.
        classes: all that the new model labels. By default, the old ones and any that labels add.
        add_classes: further ones.
        crowds: for `labels`, "objects" or "ignore" says what an iscrowd of 1 means.
        masks: a detector's refiner, or "model" for none. By default it is "sam2".
        max_images: the most to use. Those with labels come first, and then each class's in turn.
        overwrite: replace another model in `output`.
        on_note: is called with each note on how the inputs were read.
        on_progress: is called with what is being done, how much of it is, and how much there is.
    """
    require("`max_images` ", {"must be 1 or more": max_images >= 1})
    require("`crowds` ", {"must be objects or ignore": crowds in ("", "objects", "ignore")})
    folder, files = Path(output), list(map(Path, as_list(labels)))
    sources = Sources(list(map(Path, as_list(inputs))), files, folder, crowds)
    cfg = _starting_config(model, sources.label_folders)
    check_output(folder, cfg)
    start = _starting_predictor(cfg, masks)
    work = Work(on_progress, cfg.EVIDENCE.DISK_CACHE_GB)
    wanted, added = as_list(classes), as_list(add_classes)
    chosen = choose_classes(
        start.model.classes,
        wanted,
        [*([] if wanted else sources.added_classes), *added],
        of_pixels=start.model.classifies_pixels,
    )
    student = Student(start, chosen)
    given = sources.examples(chosen, as_list(evidence), columns or {}, exhaustive=exhaustive)
    for note in sources.notes:
        on_note(note)
    examples, unreadable = _readable(_most_useful(given, chosen, max_images, work), work)
    for note in unreadable:
        on_note(note)
    examples = with_clicks(examples, chosen, start, work)
    _require_examples(student, examples)

    setup = Setup.of(start)
    facts = [[x.photo, x.labels, sorted(x.complete), x.claims, x.rejected] for x in examples]
    run = digest([setup.digest, chosen.names, chosen.aliases, facts, seed])
    if is_model_folder(folder) and not overwrite:
        if (stored := read_model_file(folder)).get("run") == run:
            return LearningReport.from_dict(stored["report"])
        raise InputError(
            f"{folder} holds a model already. Choose another `output`, or replace it with "
            "`overwrite=True`."
        )
    earlier = model_folder_of(cfg.MODEL.WEIGHTS)
    seen = read_model_file(earlier)["learned_from"].get("seen", {}) if earlier else {}
    with ExitStack() as stack, torch.random.fork_rng(devices=[]):
        work.once(lambda: stack.enter_context(drafting(folder)))
        torch.manual_seed(seed)
        training, held_out = split(examples, {kind: set(photos) for kind, photos in seen.items()})
        report, learned = teach_and_check(student, training, held_out, work)
        if len(examples) + len(unreadable) < len(given) and len(given) > max_images:
            report.notes.append(
                f"{max_images:,} of the {len(given):,} images were used: see `max_images`."
            )
        named = {"inputs": inputs, "evidence": evidence, "labels": labels}
        origin = {key: [Path(path).resolve().name for path in as_list(named[key])] for key in named}
        source = {
            "model": _name_of(cfg),
            "weights": setup.weights,
            **origin,
            "seed": seed,
            **_images_record(learned, held_out, seen),
        }
        record = {"run": run, "report": report.to_dict(), "learned_from": source}
        final = student.model()
        work.once(lambda: write_model(folder, final, student.config(final), record))
    return report


def _name_of(cfg: CfgNode) -> str:
    """That of a model's folder, of its weights' file, or of its repository."""
    weights = cfg.MODEL.WEIGHTS
    return (model_folder_of(weights) or Path(weights)).name if os.path.exists(weights) else weights


def _images_record(
    learned: Sequence[Example], held_out: Sequence[Example], seen: Mapping[str, Sequence[str]]
) -> dict[str, object]:
    """See `split` for what the starting model has `seen`."""
    kinds = {"all": learned, "labelled": [x for x in learned if x.labels or x.complete]}
    return {
        "images": [example.image.name for example in learned],
        "held_out": [example.image.name for example in held_out],
        "seen": {
            kind: sorted({*seen.get(kind, ()), *(example.photo for example in examples)})
            for kind, examples in kinds.items()
        },
    }


def _starting_config(model: PathLike | CfgNode | None, label_folders: Sequence[Path]) -> CfgNode:
    if isinstance(model, CfgNode):
        return with_evidence_keys(model)
    if model is None and label_folders:
        return config_of_folder(label_folders[0])
    return load_config(model=model or "detr-coco")


def _starting_predictor(cfg: CfgNode, masks: str | None) -> EvidencePredictor:
    """With the refiner that the new model will have, so that the two are compared fairly."""
    start = EvidencePredictor(overridden(cfg, {"EVIDENCE.MASKS": masks} if masks else {}))
    refinement, is_detector = start.model.refinement, start.model.task == "instances"
    default = refinement.name if refinement else cfg.EVIDENCE.OBJECTS.REFINER
    start.cfg = overridden(
        start.cfg, {"EVIDENCE.MASKS": masks or (default if is_detector else "model")}
    )
    if not refinement:
        attach_refiner(start.model, start.cfg)
    return start


def _most_useful(
    given: Sequence[Example], classes: ClassNames, most: int, work: Work
) -> list[Example]:
    pool = shuffled(given)[: _POOL_FACTOR * most]
    claims = work.each("Reading the evidence", pool, lambda x: read_claims(x.evidence, classes))
    pool = [replace(example, claims=read) for example, read in zip(pool, claims, strict=True)]
    return most_useful(pool, range(len(classes)), most)


def _readable(examples: Sequence[Example], work: Work) -> tuple[list[Example], list[str]]:
    """With their digests, and each photo once. Also a note on each that cannot be read."""

    def read(example: Example) -> Example | str:
        try:
            example.open()
            return replace(example, photo=photo_digest(example.image.path))
        except InputError as error:
            return f"{error} It is left out."

    results = list(work.each("Opening the images", examples, read))
    notes = [result for result in results if isinstance(result, str)]
    by_photo: dict[str, Example] = {}
    for example in (result for result in results if not isinstance(result, str)):
        by_photo.setdefault(example.photo, example)
    if not by_photo:
        raise InputError(f"No image can be read. {notes[0].removesuffix(' It is left out.')}")
    return list(by_photo.values()), notes


def _require_examples(student: Student, examples: Sequence[Example]) -> None:
    shown = {index for example in examples for index in example.shown}
    for index, name in enumerate(student.classes.names):
        if index not in shown | student.old_indices and name not in student.head_names:
            raise InputError(
                f"'{name}' is a new class, and no image is known to show it."
                f"{suggestion(name, student.start.class_names)} Give `evidence` that names it, or "
                "`labels` of it."
            )
