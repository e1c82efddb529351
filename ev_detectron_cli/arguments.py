"""The arguments of each command."""

import argparse
from argparse import ArgumentParser as Parser
from pathlib import Path

READY_MODELS = [
    "deeplab-nyu",
    "deeplab-voc",
    "dense-nyu",
    "detr-coco",
    "mrcnn-caption",
    "mrcnn-coco",
    "sat-coco",
]


def build_parser(version: str) -> Parser:
    """The parser of all commands. Each function below adds one, and its docstring is the help."""
    parser = Parser(
        prog="ev-detectron",
        description="Detectron2 models that use evidence, and whose outputs agree.",
    )
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)
    for_research = _train, _graph, _compare, _contrast, _tune, _export, _benchmark
    for add in (_predict, _review, _learn, _energy, *for_research):
        text = add.__doc__ or ""
        add(commands.add_parser(add.__name__[1:], help=text.replace("%", "%%"), description=text))
    return parser


def _predict(parser: Parser) -> None:
    """Predict for images, using their captions and tags."""
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    add_config_arguments(parser, default_model="detr-coco", bare_opts=False)
    add_method_argument(parser)
    _add_evidence_arguments(parser)

    group = parser.add_argument_group("evidence for every image")
    for flag, metavar, text in (
        ("--caption", "TEXT", "an English sentence"),
        ("--tags", "a,b", "classes that are present"),
        ("--absent", "c,d", "classes that are not"),
        ("--counts", "a=2,b=1", "numbers of objects"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=text)

    group = parser.add_argument_group("output")
    group.add_argument("--min-score", type=_score, metavar="S", help="write no weaker annotation")
    for flag, text in (
        ("--polygons", "write masks as polygons, and not as RLE"),
        ("--yolo", "also write a YOLO data set"),
        ("--cvat", "also write the photos and labels for a CVAT task"),
        ("--label-studio", "also write the photos and labels for a Label Studio project"),
        ("--accepted-only", "export just the images that a person has accepted"),
        ("--no-pictures", "draw no before and after"),
    ):
        group.add_argument(flag, action="store_true", help=text)
    _add_rerun_arguments(parser)


def _add_evidence_arguments(parser: Parser) -> None:
    group = parser.add_argument_group("evidence from files")
    group.add_argument(
        "--evidence",
        action="append",
        default=[],
        metavar="SOURCE",
        help="a .csv, .tsv, .xlsx, .json or .jsonl file; a folder with metadata.jsonl or .csv; "
        "'txt', 'xmp' or 'json' for such files beside the images; or 'embedded' for the photos' "
        "own metadata. A later source overrides an earlier one",
    )
    for kind in ("file", "caption", "tags", "absent"):
        group.add_argument(f"--{kind}-column", metavar="NAME", help="in place of the usual ones")
    group.add_argument(
        "--exhaustive", action="store_true", help="an image with tags has no other class"
    )


def _add_rerun_arguments(parser: Parser) -> None:
    group = parser.add_argument_group("results of earlier runs")
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--overwrite", action="store_true", help="replace them, even with another model or setting"
    )
    either.add_argument(
        "--export-only", action="store_true", help="export them as they are; predict nothing"
    )
    group.add_argument(
        "--drop-missing", action="store_true", help="delete those of images not among the inputs"
    )


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not from 0 to 1")
    return float(text)


def _review(parser: Parser) -> None:
    """Check and correct labels in the browser. The folder's own model takes the clicks."""
    parser.add_argument("labels", type=Path, metavar="LABELS", help="the --output of predict")
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="default: a free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="where the photos have moved to")
    add_config_arguments(parser, default_model="", bare_opts=False)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 0 to 65535")
    return int(text)


def _learn(parser: Parser) -> None:
    """Learn a better model, or new classes, from evidence, corrections or a few labelled images."""
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="IMAGES_OR_LABELS",
        help="photos, or predict's --output",
    )
    parser.add_argument("--output", required=True, type=Path, metavar="MODEL", help="a new folder")
    add_config_arguments(parser, default_model="detr-coco", bare_opts=False)
    _add_evidence_arguments(parser)
    group = parser.add_argument_group("labels and classes")
    group.add_argument(
        "--labels", action="append", default=[], metavar="COCO_JSON", help="of some of the images"
    )
    group.add_argument(
        "--crowds",
        choices=["objects", "ignore"],
        default="",
        help="what an iscrowd of 1 means there",
    )
    for flag, text in (
        ("--classes", "all that the new model labels (default: the old ones, and those of labels)"),
        ("--add-classes", "new ones beside those"),
    ):
        group.add_argument(flag, action="append", default=[], metavar="a,b", help=text)
    parser.add_argument(
        "--max-images", type=_positive, default=1000, metavar="N", help="to use (default: 1000)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--overwrite", action="store_true", help="replace the model in --output")


def _energy(parser: Parser) -> None:
    """Rank images by how far the model's outputs contradict each other, and draw where."""
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    add_config_arguments(parser, default_model="dense-nyu", bare_opts=False)
    parser.add_argument("--no-pictures", action="store_true", help="draw no heat maps")
    _add_rerun_arguments(parser)


def _train(parser: Parser) -> None:
    """Train a model, or evaluate one with evidence."""
    add_config_arguments(parser)
    add_method_argument(parser)
    parser.add_argument("--eval-only", action="store_true", help="evaluate, without training")
    add_run_arguments(parser)


def add_run_arguments(parser: Parser) -> None:
    """Add Detectron2's arguments for resuming and for several processes."""
    parser.add_argument(
        "--resume", action="store_true", help="continue from OUTPUT_DIR's last checkpoint"
    )
    parser.add_argument("--num-gpus", type=int, default=1, help="GPUs on each machine")
    parser.add_argument("--num-machines", type=int, default=1, help="number of machines")
    parser.add_argument("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    parser.add_argument("--dist-url", help="where the processes meet (default: Detectron2's)")


def _graph(parser: Parser) -> None:
    """Train the cross-task functions, and then make the model consistent over the task graph."""
    add_config_arguments(parser)
    parser.add_argument(
        "--functions-only", action="store_true", help="stop after the cross-task functions"
    )
    add_run_arguments(parser)
    parser.set_defaults(eval_only=False)


def _compare(parser: Parser) -> None:
    """Score methods side by side on DATASETS.TEST, with paired bootstrap intervals."""
    add_config_arguments(parser)
    add_oracle_argument(parser)
    parser.add_argument(
        "--oracle-counts", action="store_true", help="the same, with the number of objects"
    )
    parser.add_argument("--dataset", metavar="NAME", help="score this one, not DATASETS.TEST")
    parser.add_argument("--output", type=Path, metavar="DIR", help="default: OUTPUT_DIR")
    parser.add_argument(
        "--resamples", type=int, default=1000, metavar="N", help="for the intervals"
    )
    parser.add_argument(
        "--timed-images", type=int, default=15, metavar="N", help="for s/image; 0 times none"
    )

    group = parser.add_argument_group(
        "rows and studies", "Variants and sweeps start from the first of --methods."
    )
    group.add_argument(
        "--methods",
        "--method",
        action="extend",
        type=lambda text: text.split(","),
        metavar="a,b",
        help="rows besides none and prune (default: EVIDENCE.METHOD, and the paper's with heads)",
    )
    for flag, words, text in (
        ("--variant", "NAME", "a row with other conditioning settings"),
        ("--baseline", "NAME CONFIG", "a row for the model that CONFIG trained in its OUTPUT_DIR"),
        ("--sweep", "KEY 1,2,3", "a row for each value of a conditioning setting, and a plot"),
    ):
        group.add_argument(
            flag, nargs="+", action="append", default=[], metavar=(words, "KEY VALUE"), help=text
        )
    for flag, text in (("--wrong-tags", "false tags"), ("--missing-tags", "tags dropped")):
        group.add_argument(
            flag,
            type=_counts,
            default=[],
            metavar="1,2",
            help=f"repeat with so many {text} an image",
        )
    group.add_argument(
        "--each-kind",
        action="store_true",
        help="repeat the first method with a caption, oracle tags and oracle counts, each alone",
    )
    group.add_argument(
        "--single-tags", action="store_true", help="count what one true or false tag does to boxes"
    )
    group.add_argument(
        "--actions",
        type=int,
        default=0,
        metavar="N",
        help="simulate a person who corrects each image with so many clicks and deletions",
    )


def _counts(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of counts, such as 1,2,3")
    return sorted({int(word) for word in words})


def _contrast(parser: Parser) -> None:
    """Put evaluated training runs side by side, with paired 95% intervals against the first."""
    parser.add_argument(
        "--row",
        nargs="+",
        action="append",
        required=True,
        metavar=("NAME", "DIR"),
        help="a name, and the OUTPUT_DIR of each of its seeds",
    )
    parser.add_argument(
        "--measures", nargs="+", default=[], metavar="NAME", help="the columns (default: all)"
    )


def _tune(parser: Parser) -> None:
    """Choose conditioning settings and calibrate scores on labelled images, and write a config."""
    add_config_arguments(parser)
    add_method_argument(parser)
    add_oracle_argument(parser)
    parser.add_argument("--dataset", metavar="NAME", help="default: EVIDENCE.TUNE_DATASET")
    parser.add_argument(
        "--search",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="one axis of a grid, which replaces the default search",
    )
    parser.add_argument(
        "--calibrate-only",
        action="store_true",
        help="keep the settings, and only calibrate the scores of a detector with a refiner",
    )
    parser.add_argument(
        "--wrong-tags",
        type=int,
        default=0,
        metavar="N",
        help="score each setting also with so many false tags an image, and take the mean",
    )
    parser.add_argument(
        "--task",
        metavar="MEASURE",
        help="what to raise: box (the default) or mask AP, mIoU, BLEU4 (the default) or CIDEr",
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="for tuned.yaml (default: OUTPUT_DIR)"
    )


def _export(parser: Parser) -> None:
    """Write a checkpoint's trained weights as a small float16 safetensors file."""
    add_config_arguments(parser)
    parser.add_argument("--output", required=True, type=Path, metavar="FILE.safetensors")
    parser.add_argument(
        "--calibrate", action="store_true", help="calibrate the energy on EVIDENCE.TUNE_DATASET"
    )


def _benchmark(parser: Parser) -> None:
    """Measure time and memory. Run nothing else meanwhile."""
    subjects = parser.add_subparsers(dest="subject", required=True)
    inference, scaling, training = (
        subjects.add_parser(name, help=text, description=text)
        for name, text in (
            ("inference", "Stock Detectron2, the naive algorithm and each method, in turns."),
            ("scaling", "`predict` on more and more images."),
            ("training", "A step with balanced consistency terms, and with fixed weights."),
        )
    )
    for subject in (inference, scaling, training):
        add_config_arguments(subject)
    for subject in (inference, scaling):
        add_oracle_argument(subject)
        subject.add_argument(
            "--dataset", metavar="NAME", help="default: the first of DATASETS.TEST"
        )
        subject.add_argument(
            "--random-weights", action="store_true", help="in place of MODEL.WEIGHTS"
        )
    inference.add_argument("--images", type=_positive, default=15, metavar="N", help="to time")
    inference.add_argument(
        "--only",
        type=lambda text: text.split(","),
        default=[],
        metavar="a,b",
        help="contestants by their first word, such as stock,posterior. These run only if named: "
        "openvino, onnxruntime, torch.compile, transformers",
    )
    scaling.add_argument(
        "--images", type=_counts, default=[450, 4500], metavar="450,4500", help="a run for each"
    )
    scaling.add_argument("--no-pictures", action="store_true", help="as for predict")
    training.add_argument("--steps", type=_positive, default=100, metavar="N", help="to time")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1")
    return int(text)


def add_config_arguments(
    parser: Parser, *, default_model: str | None = None, bare_opts: bool = True
) -> None:
    """Add the arguments that choose a model and override its config.

    Args:
        bare_opts: also take KEY VALUE pairs without `--opts`, as Detectron2's scripts do.
    """
    source = parser.add_mutually_exclusive_group(required=default_model is None)
    source.add_argument(
        "--config-file", metavar="FILE", help="a YAML config, ours or stock, or a LazyConfig file"
    )
    source.add_argument(
        "--model",
        metavar="NAME",
        help=f"{', '.join(READY_MODELS)}, a folder that `learn` wrote, a name in "
        "Detectron2's model zoo, hf://OWNER/NAME, or a folder with a Hugging Face model",
    )
    parser.add_argument(
        "--masks",
        metavar="NAME",
        help="where a detector's masks come from: model, sam2, sam2-small, sam2-base-plus, "
        "sam2-large or sam (default: sam2 for detr-coco and learned models, and else model)",
    )
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers your own models, heads, methods or data sets",
    )
    pairs = {"default": [], "metavar": "KEY VALUE", "help": "config overrides"}
    parser.add_argument("--opts", nargs="+", action="extend", **pairs)  # type: ignore[arg-type]
    if bare_opts:
        parser.add_argument("bare_opts", nargs="*", **pairs)  # type: ignore[arg-type]
    parser.set_defaults(default_model=default_model, bare_opts=[], method=None)


def add_method_argument(parser: Parser) -> None:
    """Add `--method`, which overrides `EVIDENCE.METHOD`."""
    parser.add_argument(
        "--method",
        help="none, prune, posterior, weights, latent, or a+b (default: EVIDENCE.METHOD)",
    )


def add_oracle_argument(parser: Parser) -> None:
    """Add `--oracle-tags`."""
    parser.add_argument(
        "--oracle-tags", action="store_true", help="add exhaustive tags from the ground truth"
    )
