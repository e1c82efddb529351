"""Loading the model that labelled a folder, from what the folder says of it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode, get_cfg

from ...config import add_evidence_config
from ...errors import InputError
from ...inference import EvidencePredictor
from ...labelling.base import load_predictor
from ...labelling.migration.records import released_setup, released_tables
from ...labelling.setups import MASKS, METHOD, Setup
from ...labelling.store import SETUP, Record, Store
from ...loading.config_files import load_config, overridden, ready_models

AddKeys = Iterable[Callable[[CfgNode], None]]
_ADVICE = "Give the `model` that labelled it."


def model_of(
    store: Store, records: dict[str, Record], given: CfgNode | None, add_keys: AddKeys = ()
) -> tuple[EvidencePredictor, Setup]:
    """The predictor for a folder's records, and their setup.

    Args:
        given: the model's config, for when the folder does not tell or its weights have moved.
        add_keys: see `load_config`.
    """
    stored = Setup(**content) if (content := store.content(SETUP)) else None
    released = next(iter(records.values())).get("setup", "")
    if not stored and (found := released_tables()["ready_setups"].get(released[:16])):
        name, method, _, device = found
        settings = {METHOD: method, MASKS: "model"}
        known: Setup | None = Setup("", name, "", "", device, "", [], [], settings, [], [])
    else:
        known = stored
    if given is None and not (known and (known.source or known.model in ready_models())):
        raise InputError(f"{store.folder} does not say where its model is. {_ADVICE}")
    try:
        predictor = load_predictor(given or _config(known, add_keys), len(records))
    except InputError as error:
        raise InputError(f"Cannot load the model of {store.folder}: {error} {_ADVICE}") from None

    if stored and not given and predictor.model.classes.category_ids != stored.category_ids:
        # They came from a data set of the config.
        predictor.model.set_classes(stored.classes, str(store.folder))
    now = Setup.of(predictor)
    setup = stored or released_setup(released, predictor, now, store)
    other_weights = setup.model and setup.model != now.model and setup.weights != now.weights
    if other_weights or (setup.class_names, setup.category_ids) != (
        now.class_names,
        now.category_ids,
    ):
        raise InputError(f"{store.folder} was labelled with other weights or classes. {_ADVICE}")
    if now.task not in ("instances", "sem_seg"):
        raise InputError(
            f"{store.folder} holds no objects or label maps, which are what is reviewed."
        )
    if setup.settings[MASKS] != now.settings[MASKS]:
        # Scores with and without a refiner are on different scales.
        return model_of(store, records, overridden(predictor.cfg, {MASKS: setup.settings[MASKS]}))
    chosen = setup.chosen if stored or given else []
    return predictor, replace(setup, source=now.source, chosen=chosen)


def _config(setup: Any, add_keys: AddKeys) -> CfgNode:
    if setup.model in ready_models():
        cfg = load_config(model=setup.model, add_keys=add_keys)
    else:
        cfg = get_cfg()
        for add in (add_evidence_config, *add_keys):
            add(cfg)
        cfg.EVIDENCE.CLASS_NAMES = setup.class_names
    settings = {key: setup.settings[key] for key in (*setup.chosen, METHOD, MASKS)}
    # Unlike `load_config`, this runs no file that the folder names.
    return overridden(cfg, settings | setup.source)
