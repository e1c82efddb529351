"""Loading the model that labelled a folder, from what the folder says of it."""

from dataclasses import replace

from detectron2.config import CfgNode

from ...errors import InputError
from ...inference import EvidencePredictor
from ...labelling.base import load_predictor
from ...labelling.migration.records import released_setup
from ...labelling.reopening.model import MODEL_ADVICE, AddKeys, config_of_folder
from ...labelling.setups import MASKS, Setup
from ...labelling.store import SETUP, Record, Store
from ...loading.config_files import overridden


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
    cfg = given or config_of_folder(store.folder, add_keys)
    try:
        predictor = load_predictor(cfg, len(records))
    except InputError as error:
        raise InputError(
            f"Cannot load the model of {store.folder}: {error} {MODEL_ADVICE}"
        ) from None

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
        raise InputError(
            f"{store.folder} was labelled with other weights or classes. {MODEL_ADVICE}"
        )
    if now.task not in ("instances", "sem_seg"):
        raise InputError(
            f"{store.folder} holds no objects or label maps, which are what is reviewed."
        )
    if setup.settings[MASKS] != now.settings[MASKS]:
        # Scores with and without a refiner are on different scales.
        return model_of(store, records, overridden(predictor.cfg, {MASKS: setup.settings[MASKS]}))
    chosen = setup.chosen if stored or given else []
    return predictor, replace(setup, source=now.source, chosen=chosen)
