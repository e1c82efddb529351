"""The tables of docs/learning-results.md. Each step keeps its result, so a stopped run goes on."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import collections_on_disk as sets
import numpy as np
from collections_on_disk import Split
from scoring import CACHE_GB, scores

from ev_detectron.evaluation.resampling import with_interval

Scores = dict[str, np.ndarray]


class Experiment:
    """Each row of the tables is a method, which trains on `train` and scores on `part`."""

    def __init__(self, folder: Path, part: str, seeds: Sequence[int]) -> None:
        self.folder, self.part, self.seeds = folder, part, seeds
        folder.mkdir(parents=True, exist_ok=True)

    def art(self) -> None:
        """Paintings and cartoons with oracle tags, with none, and with a fifth of them wrong."""
        train, test = sets.split("art_train"), f"art_{self.part}"
        start = self.scores(["detr-coco"], test)
        tagged = self.scores(self.art_models(), test)
        report("art, tags, over the start", start, tagged)
        report("over no tags", self.scores(self.learn("art-plain", [photos(train)]), test), tagged)

        def wrongly_tagged(seed: int) -> list:
            tags = sets.write_tags(train, self.folder / f"art-wrong-{seed}.csv", wrong_seed=seed)
            return [photos(train), "--evidence", tags]

        report("wrong tags", start, self.scores(self.learn("art-wrong", wrongly_tagged), test))

    def art_models(self, name: str = "art", *options: object) -> list[str]:
        """Those that learn from the paintings' oracle tags."""
        tags = sets.write_tags(train := sets.split("art_train"), self.folder / "art.csv")
        return self.learn(name, [photos(train), "--evidence", tags, *options])

    def forgetting(self) -> None:
        """What the models of the paintings lose on photos."""
        models, test = (["detr-coco"], self.art_models()), f"coco_mini_{self.part}"
        report("coco_mini", *(self.scores(of_kind, test, masks="model") for of_kind in models))

    def mask_rcnn(self) -> None:
        """The paintings, from a Mask R-CNN."""
        models = ["mrcnn-coco"], self.art_models("art-mrcnn", "--model", "mrcnn-coco")
        test = f"art_{self.part}"
        report(
            "art, Mask R-CNN", *(self.scores(of_kind, test, masks="model") for of_kind in models)
        )

    def dark(self) -> None:
        """Dark and noisy photos, with one caption each and with none."""
        models, plain = self.dark_models()
        clean = self.scores(["detr-coco"], f"coco_mini_{self.part}", masks="model")
        test = sets.darkened(
            sets.split(f"coco_mini_{self.part}"), self.folder / f"photos/dark_{self.part}"
        )
        start, learned, control = (
            self.scores(of_kind, f"dark_{self.part}", test, masks="model")
            for of_kind in (["detr-coco"], models, plain)
        )
        report("dark, captions, over the start", start, learned)
        report("over no captions", control, learned)
        share = (learned["plain"] - start["plain"]) / (clean["plain"] - start["plain"])
        print(f"clean {clean['plain'][0]:.1f}, share won back {interval(100 * share)}%")

    def dark_models(self) -> tuple[list[str], list[str]]:
        """Those that learn with captions, and without."""
        parts = [sets.split(f"coco_{name}_train") for name in ("extra", "mini")]
        train = Split([record for part in parts for record in part.records], parts[0].names)
        train = sets.darkened(train, self.folder / "photos/dark_train")
        captions = sets.write_captions(train, self.folder / "dark.csv")
        models = self.learn("dark", [photos(train), "--evidence", captions])
        # Without captions it gets the very photos that were chosen by them.
        paths = [photos(train) / name for name in sets.photos_seen_by(Path(models[0]))]
        plain = self.learn("dark-plain", [sets.linked(paths, self.folder / "photos/dark_chosen")])
        return models, plain

    def label_maps(self) -> None:
        """Dark and noisy VOC, with oracle tags."""
        train, test = (
            sets.darkened(sets.split(f"voc_mini_{part}"), self.folder / f"photos/dark_voc_{part}")
            for part in ("train", self.part)
        )
        tags = sets.write_tags(train, self.folder / "dark_voc.csv")
        options = ["--model", "deeplab-voc", "--exhaustive", "--max-images", 120]
        models = ["deeplab-voc"], self.learn("voc", [photos(train), "--evidence", tags, *options])
        name = f"dark_voc_{self.part}"
        report("dark VOC", *(self.scores(of_kind, name, test, "sem_seg") for of_kind in models))

    def new_classes(self) -> None:
        """Eight classes that COCO lacks, from oracle tags."""
        train = sets.split("new_classes_train")
        tags = sets.write_tags(train, self.folder / "new_classes.csv")
        arguments = [photos(train), "--evidence", tags, "--classes", ",".join(train.names)]
        models = self.learn("new_classes", arguments)
        report("new_classes", None, self.scores(models, f"new_classes_{self.part}"))

    def bccd(self) -> None:
        """Blood cells, from ten labelled images."""
        self.from_labels("bccd", "bbox")

    def balloon(self) -> None:
        """Balloons, from ten labelled images."""
        self.from_labels("balloon", "segm")

    def from_labels(self, name: str, measure: str) -> None:
        """New classes from a COCO file."""
        folder = photos(train := sets.split(f"{name}_train"))
        arguments = [folder, "--labels", f"{folder}.json", "--classes", ",".join(train.names)]
        report(
            name,
            None,
            self.scores(self.learn(name, arguments), f"{name}_{self.part}", None, measure),
        )

    def scaling(self) -> None:
        """Time and memory for a tenth of the paintings, with nothing cached, and for all."""
        paths = [record["file_name"] for record in sets.split("art_train").records[::10]]
        self.art_models()
        arguments = [sets.linked(paths, self.folder / "photos/art_tenth"), "--evidence"]
        self.learn_once(self.folder / "art-tenth", [*arguments, self.folder / "art.csv"], 0)

    def learn(self, name: str, arguments: list | Callable[[int], list]) -> list[str]:
        """A model folder for each seed."""
        models = [self.folder / f"{name}-{seed}" for seed in self.seeds]
        for seed, model in zip(self.seeds, models, strict=True):
            given = arguments(seed) if callable(arguments) else arguments
            self.learn_once(model, [*given, "--seed", seed], CACHE_GB)
        return list(map(str, models))

    def learn_once(self, model: Path, arguments: list, cache_gb: int) -> None:
        """Run the command, and print what it cost."""
        if not (costs := model.with_suffix(".cost.json")).exists():
            options = [
                "--output",
                model,
                "--overwrite",
                "--opts",
                "EVIDENCE.DISK_CACHE_GB",
                cache_gb,
            ]
            command = list(map(str, ["learn", *arguments, *options]))
            print("ev-detectron", shlex.join(command), flush=True)
            began = time.perf_counter()
            process = subprocess.Popen([sys.executable, "-m", "ev_detectron", *command])
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("That failed.")
            costs.write_text(json.dumps([time.perf_counter() - began, usage.ru_maxrss / 2**20]))
        print(
            "{}: {:.0f} s, {:.1f} GB".format(model.name, *json.loads(costs.read_text())), flush=True
        )

    def scores(
        self,
        models: Sequence[str],
        name: str,
        data: Split | None = None,
        measure: str = "bbox",
        masks: str = "",
    ) -> Scores:
        """The mean over these models, for each resample of the images."""
        data = data or sets.split(name)
        paths = (self.folder / f"{Path(model).name}_on_{name}.json" for model in models)
        found = [
            scores(m, data, path, measure, masks) for m, path in zip(models, paths, strict=True)
        ]
        each = ", ".join(f"{of_model['plain'][0]:.1f}" for of_model in found)
        print(f"{Path(models[0]).name} on {name}: {each}", flush=True)
        return {kind: np.mean([of_model[kind] for of_model in found], axis=0) for kind in found[0]}


def photos(data: Split) -> Path:
    """The folder of a split's photos."""
    return Path(data.records[0]["file_name"]).parent


def interval(samples: np.ndarray, sign: str = "") -> str:
    """A figure, and its 95% interval."""
    value, low, high = with_interval(samples)
    return f"{value:{sign}.1f} [{low:{sign}.1f}, {high:{sign}.1f}]"


def report(title: str, before: Scores | None, after: Scores) -> None:
    """Print a row, with pruning by oracle tags beside it."""
    print(f"## {title}: {interval(after['plain'])}, then pruned {after['pruned'][0]:.1f}")
    if before:
        gain, pruning = (found - before["plain"] for found in (after["plain"], before["pruned"]))
        print(
            f"from {before['plain'][0]:.1f}: {interval(gain, '+')},",
            "pruning",
            interval(pruning, "+"),
        )


def main() -> None:
    """Run the rows that the command line names."""
    rows = "art forgetting mask_rcnn dark label_maps new_classes bccd balloon scaling"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=rows.split())
    parser.add_argument("--output", type=Path, default=Path("output/learning"))
    parser.add_argument("--split", choices=["test", "tune"], default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    experiment = Experiment(args.output, args.split, args.seeds)
    for row in args.rows:
        getattr(experiment, row)()


if __name__ == "__main__":
    main()
