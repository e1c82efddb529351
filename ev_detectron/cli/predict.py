"""`ev-detectron predict`."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from tqdm import tqdm

from ..engine import EvidencePredictor
from ..engine.folder_prediction import FolderPrediction, check_output_dir, find_images
from ..engine.photos import ImageFile, encode_photos
from ..errors import InputError
from ..evidence import Evidence, read_evidence_file
from ..evidence.files import FileIndex
from .common import config_from, report_unreadable

# With more images than this, only the totals are printed.
_MOST_IMAGES_DESCRIBED = 20
_STATUS_TEXT = {
    "conditioned": "conditioned on evidence",
    "no_evidence": "without evidence",
    "unused": "with evidence that the method cannot use",
    "fallback": "plain after a non-finite step",
}


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    images = find_images(args.inputs, args.output)
    check_output_dir(args.output, pictures=not args.no_pictures)
    evidence = _gather_evidence(args, images)
    predictor = EvidencePredictor(cfg)
    _check_evidence(args, images, evidence, predictor.conditioned.check)

    statuses: Counter[str] = Counter()
    pictures, known = not args.no_pictures, dict(zip(images, evidence, strict=True))
    with FolderPrediction(predictor, images, args.output, pictures=pictures) as folder:
        files = tqdm(images, unit="image", disable=len(images) == 1)
        for photo, encoded in encode_photos(predictor, files, report_unreadable, previews=pictures):
            status, changes = folder.add(photo, encoded, known[photo.file])
            statuses[status] += 1
            if status == "conditioned" and len(images) <= _MOST_IMAGES_DESCRIBED:
                tqdm.write("\n  ".join([f"{photo.file.name}:", *changes]))
    if statuses:
        totals = ", ".join(f"{count} {_STATUS_TEXT[status]}" for status, count in statuses.items())
        print(f"Wrote {args.output / 'predictions.json'}. Images: {totals}.")
    if failed := len(images) - statuses.total():
        raise InputError(f"{failed} of {len(images)} images could not be read.")


def _gather_evidence(args: argparse.Namespace, images: list[ImageFile]) -> list[Evidence]:
    evidence = [_flag_evidence(args)] * len(images)
    if args.evidence:
        rows = read_evidence_file(args.evidence)
        files = FileIndex([image.path for image in images], [image.name for image in images])
        unmatched = []
        for name, row in rows.items():
            if (index := files.find(name)) is None:
                unmatched.append(name)
            else:
                evidence[index] = evidence[index].merge(row)
        if len(unmatched) == len(rows):
            raise InputError(
                f"No file_name in {args.evidence} names an image, such as {images[0].name}."
            )
        if unmatched:
            print(
                f"{args.evidence}: {len(unmatched)} rows name no image, such as {unmatched[0]}.",
                file=sys.stderr,
            )
    if args.exhaustive:
        tagged = [bool(one.tags or one.counts) for one in evidence]
        if not any(tagged):
            raise InputError("--exhaustive needs tags. Without any, it would rule out every class.")
        pairs = zip(evidence, tagged, strict=True)
        evidence = [
            replace(one, tags_exhaustive=True) if has_tags else one for one, has_tags in pairs
        ]
    return evidence


def _flag_evidence(args: argparse.Namespace) -> Evidence:
    evidence = Evidence(captions=args.caption, tags=args.tags, absent_tags=args.absent)
    for pair in filter(str.strip, args.counts):
        name, _, number = pair.rpartition("=")
        if not name.strip() or not number.strip().isdecimal():
            raise InputError(f"--counts takes pairs such as dog=2, not '{pair}'.")
        evidence = evidence.merge(Evidence(counts={name: int(number)}))
    return evidence


def _check_evidence(
    args: argparse.Namespace,
    images: list[ImageFile],
    evidence: list[Evidence],
    check: Callable[[Evidence], object],
) -> None:
    """Refuse bad evidence before anything is written, naming the line where there is one."""
    check(_flag_evidence(args))
    if args.evidence:
        read_evidence_file(args.evidence, check)
    for image, one in zip(images, evidence, strict=True):
        try:
            check(one)
        except InputError as error:
            raise InputError(f"{image.name}: {error}") from None
