"""Building a model's cross-task functions, loss and energy from the `CONSISTENCY` keys."""

from collections.abc import Iterable
from itertools import permutations

from detectron2.config import CfgNode

from ..domains import get_domain
from ..errors import InputError
from ..modeling import DomainModel, EvidenceModel
from ..runtime.parameters import device_of
from .energy import Calibration, ConsistencyEnergy
from .functions import CrossTaskFunctions, build_functions
from .loss import ConsistencyLoss, Term, parse_terms
from .paths import Path, as_path, path_name, steps

# The entry of a model's provenance that holds mu and sigma.
CALIBRATION_KEY = "energy_calibration"
# How the keys of the functions start, in a checkpoint.
FUNCTIONS_PREFIX = "cross_task."


def configured_terms(cfg: CfgNode) -> list[Term]:
    """Parse `CONSISTENCY.TERMS`."""
    return parse_terms(cfg.CONSISTENCY.TERMS, cfg.CONSISTENCY.LOSS)


def label_domains(cfg: CfgNode) -> list[str]:
    """The domains whose labels the dense heads and the terms read."""
    names = list(cfg.MODEL.DENSE.DOMAINS)
    for term in configured_terms(cfg):
        names += term.predictions
        if term.loss == "separate":
            names.append(term.path[-1])
    return names


def energy_paths(cfg: CfgNode) -> list[Path]:
    """Parse `CONSISTENCY.ENERGY.PATHS`, without repeats."""
    paths = (as_path(path, "CONSISTENCY.ENERGY.PATHS") for path in cfg.CONSISTENCY.ENERGY.PATHS)
    return list(dict.fromkeys(paths))


def used_pairs(cfg: CfgNode) -> list[Path]:
    """The (source, target) domains of the functions that the terms and the energy use."""
    return steps([*(term.path for term in configured_terms(cfg)), *energy_paths(cfg)])


def _task_graph_edges(cfg: CfgNode) -> list[Path]:
    options, key = cfg.CONSISTENCY.GRAPH, "CONSISTENCY.GRAPH"
    complete = [
        (source, target)
        for source, target in permutations(options.DOMAINS, 2)
        if not get_domain(source).whole_image and target != "masks"
    ]
    return steps([*complete, *(as_path(edge, f"{key}.EDGES") for edge in options.EDGES)])


def attach_functions(model: EvidenceModel, cfg: CfgNode) -> None:
    """Give the model the functions of all the paths, frozen and untrained, unless it has them."""
    if hasattr(model, "cross_task"):
        return
    pairs = steps([*used_pairs(cfg), *_task_graph_edges(cfg)])
    if not isinstance(model, DomainModel):
        if pairs:
            raise InputError(
                "CONSISTENCY needs an EvidenceRCNN, EvidenceDeepLab or DenseModel. The first two "
                "load the checkpoints of Detectron2's Mask R-CNN and DeepLab."
            )
        return
    _require_predictions(model, "TERMS", (term.predictions for term in configured_terms(cfg)))
    model.cross_task = build_functions(pairs, model.num_classes, cfg).to(device_of(model))


def _require_predictions(model: EvidenceModel, key: str, groups: Iterable[Path]) -> None:
    if missing := [name for group in groups for name in group if name not in model.domains]:
        raise InputError(
            f"CONSISTENCY.{key} needs a prediction of '{missing[0]}', and this model predicts "
            f"{model.domains}. MODEL.DENSE.DOMAINS adds outputs, and a tag head gives tags."
        )


def function_prefix(pair: Path) -> str:
    """The start of the checkpoint keys of the function from `pair[0]` to `pair[1]`."""
    return f"{FUNCTIONS_PREFIX}{path_name(pair)}."


def functions_of(model: EvidenceModel) -> CrossTaskFunctions:
    """The model's cross-task functions, which may be none."""
    return getattr(model, "cross_task", CrossTaskFunctions())


def build_criterion(cfg: CfgNode, model: EvidenceModel, terms: list[Term]) -> ConsistencyLoss:
    """Build the loss of `terms` without direct losses, as the model computes those itself."""
    balance = cfg.CONSISTENCY.BALANCE
    return ConsistencyLoss(terms, functions_of(model), balance=balance, direct=False, logits=False)


def checked_energy_paths(cfg: CfgNode, model: EvidenceModel) -> list[Path]:
    """Return `energy_paths`, after checking that the model predicts both ends of each."""
    if not (paths := energy_paths(cfg)):
        raise InputError(
            "The energy compares two outputs of a model, and CONSISTENCY.ENERGY.PATHS names none. "
            "dense-nyu has them. For a detector, add `--masks sam2`. To give a DeepLab a second "
            "output, train as in ev://configs/cpu/deeplab_nyu_energy.yaml."
        )
    _require_predictions(model, "ENERGY.PATHS", ((path[0], path[-1]) for path in paths))
    return paths


def build_energy(cfg: CfgNode, model: EvidenceModel) -> ConsistencyEnergy:
    """Build the config's energy, with the weights' calibration if they have one."""
    paths = checked_energy_paths(cfg, model)
    if untrained := functions_of(model).untrained(steps(paths)):
        raise InputError(
            f"The energy needs the function {path_name(untrained[0])}, which is not trained. Set "
            "CONSISTENCY.FUNCTIONS.WEIGHTS to a checkpoint that has it."
        )
    tag_heads = (head for name, head in model.evidence_heads.named_heads() if name == "tags")
    if any(path[-1] == "tags" for path in paths) and not all(h.has_weights for h in tag_heads):
        raise InputError("The energy needs the tag head, which the weights lack.")
    stored = model.provenance.get(CALIBRATION_KEY)
    return ConsistencyEnergy(paths, functions_of(model), stored and Calibration.from_stored(stored))
