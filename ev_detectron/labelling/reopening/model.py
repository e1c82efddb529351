"""The config of the model that labelled a folder, from what the folder says of it."""

from collections.abc import Callable, Iterable
from pathlib import Path

from detectron2.config import CfgNode, get_cfg

from ...config import add_evidence_config
from ...errors import InputError
from ...loading.config_files import load_config, overridden, ready_models
from ..migration.records import released_tables
from ..setups import MASKS, METHOD, Setup
from ..store import SETUP, Store

AddKeys = Iterable[Callable[[CfgNode], None]]
MODEL_ADVICE = "Give the `model` that labelled it."


def config_of_folder(folder: Path, add_keys: AddKeys = ()) -> CfgNode:
    """That of a folder with results. Raises `InputError` if the folder does not tell.

    Args:
        add_keys: see `load_config`.
    """
    store = Store(folder)
    setup = Setup(**content) if (content := store.content(SETUP)) else None
    released = next(store.image_records()).get("setup", "")
    if not setup and (found := released_tables()["ready_setups"].get(released[:16])):
        name, method, _, device = found
        setup = Setup(
            "", name, "", "", device, "", [], [], {METHOD: method, MASKS: "model"}, [], []
        )
    if not setup or not (setup.source or setup.model in ready_models()):
        raise InputError(f"{folder} does not say where its model is. {MODEL_ADVICE}")
    settings = {key: setup.settings[key] for key in (*setup.chosen, METHOD, MASKS)}
    if setup.model in ready_models():
        cfg = load_config(model=setup.model, add_keys=add_keys)
    else:
        cfg = get_cfg()
        for add in (add_evidence_config, *add_keys):
            add(cfg)
        # They may have come from a data set of the config.
        cfg.EVIDENCE.CLASS_NAMES, cfg.EVIDENCE.CATEGORY_IDS = setup.class_names, setup.category_ids
    try:
        # Unlike `load_config`, this runs no file that the folder names.
        return overridden(cfg, settings | setup.source)
    except InputError as error:
        raise InputError(f"Cannot load the model of {folder}: {error} {MODEL_ADVICE}") from None
