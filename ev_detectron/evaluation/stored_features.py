"""Which features an evaluation keeps on disk, so that the next one skips the trunk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..conditioning import ConditionedModel
from ..modeling.trainable import trainable_values
from ..runtime.feature_store import FeatureStore


def store_for_trials(variants: Sequence[ConditionedModel], gigabytes: float) -> FeatureStore:
    """For several settings of one model: its frozen features, and what adapted layers read."""
    graph = variants[0].graph()
    names = variants[0].model.frozen_features(graph)
    for conditioned in variants:
        adapted = graph.downstream(parameters=conditioned.adapted_parameters)
        read = {value for name in adapted for value in graph.stages[name].inputs}
        names |= (read - adapted) & graph.batched_values
    return FeatureStore(graph, names, gigabytes)


@contextmanager
def storing_frozen_features(conditioned: ConditionedModel, gigabytes: float) -> Iterator[None]:
    """Keep only what no training changes, as other checkpoints could not use the rest."""
    graph, model = conditioned.graph(), conditioned.model
    names = model.frozen_features(graph) - trainable_values(model)
    conditioned.store = FeatureStore(graph, names, gigabytes) if names else None
    try:
        yield
    finally:
        conditioned.store = None
