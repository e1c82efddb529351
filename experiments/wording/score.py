"""How rightly, and how fast, captions and keywords are read.

python experiments/wording/score.py experiments/wording/test.jsonl [--show]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from detectron2.data import MetadataCatalog

from ev_detectron import Evidence
from ev_detectron.evidence import ClassNames, ResolvedEvidence, WordFilter

COCO = MetadataCatalog.get("coco_2017_val").thing_classes


def read(example: dict, classes: ClassNames) -> dict[str, int]:
    """By class name, the fewest objects that the text is read as: 0 where it denies the class."""
    evidence = Evidence(captions=example.get("caption", []), tags=example.get("tag", []))
    known, _ = WordFilter(classes)(evidence, [])
    claims = ResolvedEvidence.of(known, classes).claims
    return {classes.names[i]: claim.least if claim.present else 0 for i, claim in claims.items()}


def judge(example: dict, numbers: dict[str, int]) -> tuple[bool, bool]:
    """Whether the reading is right, and whether it makes a false claim."""
    present, may, absent = (set(example.get(key, [])) for key in ("present", "may", "absent"))
    shown = {name for name, number in numbers.items() if number}
    denied, most = numbers.keys() - shown, max(numbers.values(), default=0)
    false = bool(shown - present - may or denied - absent) or most > example.get("number", 2)
    return not false and present <= shown and absent <= denied, false


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--show", action="store_true", help="print what is not read rightly")
    args = parser.parse_args()
    for path in args.files:
        verdicts, seconds, by_names = [], [], {}
        for example in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            names = tuple(example.pop("classes", COCO))
            classes = by_names.setdefault(names, ClassNames(names))
            start = time.perf_counter()
            numbers = read(example, classes)
            seconds += [time.perf_counter() - start] if "caption" in example else []
            verdicts.append(judge(example, numbers))
            if args.show and not verdicts[-1][0]:
                print("false " if verdicts[-1][1] else "missed", numbers, example)
        means = np.random.default_rng(0).choice(verdicts, (2000, len(verdicts))).mean(axis=1)
        right, false = (
            f"{mean:.1f}% [{low:.1f}, {high:.1f}]"
            for mean, low, high in zip(
                100 * np.mean(verdicts, axis=0),
                *100 * np.quantile(means, [0.025, 0.975], axis=0),
                strict=True,
            )
        )
        median, slow = 1000 * np.quantile(seconds, [0.5, 0.95])
        print(f"{path.name}: {len(verdicts)} texts, {right} right, {false} with a false claim.")
        print(f"  A caption takes {median:.1f} ms (median), and 95% take under {slow:.1f}.")


if __name__ == "__main__":
    main()
