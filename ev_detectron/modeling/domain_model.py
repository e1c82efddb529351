"""What an architecture provides so that consistency losses and the energy can serve it."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ..domains import Maps, Targets, get_domain
from ..domains.maps import valid_mean
from ..runtime import Activations, Stage
from .heads.tags import TagHead
from .layers.dense_heads import DenseHeads
from .layers.unet import resized
from .trainable import TrainableModel


class DomainModel(TrainableModel):
    """An `EvidenceModel` that shows its predictions and its labels by domain.

    Attributes:
        own_domain: the domain of its primary task, if it has one beside its dense heads.
        dense_heads: further outputs, and the grid that all domains share.
        cross_task: the functions between domains. It is a layer, so that checkpoints hold it.
    """

    own_domain = ""
    dense_heads: DenseHeads
    cross_task: nn.ModuleDict

    @property
    def domains(self) -> list[str]:
        """The domains that it predicts. A tag head gives "tags"."""
        tags = ["tags"] if self._tag_head() else []
        return [*filter(None, [self.own_domain]), *self.dense_heads.domains, *tags]

    def domain_stages(self) -> list[Stage]:
        """The stages for "targets" and "predicted_<domain>". List them after `trunk_stages`."""
        stages = [*self.dense_heads.stages(), Stage(["inputs", "frame"], "targets", self._targets)]
        for name in self.dense_heads.domains:
            stages.append(on_grid(name, f"dense_{name}"))
        if head := self._tag_head():
            stages.append(Stage(["frame", head.in_feature], "predicted_tags", self._tags, [head]))
        return stages

    def predicted(self, values: Activations, domain: str) -> Maps:
        """A domain's prediction, on the same grid as `values["targets"][domain]`."""
        return values[f"predicted_{domain}"]

    def dense_losses(self, values: Activations) -> dict[str, Tensor]:
        """The direct loss of each dense head."""
        losses = {}
        for name in self.dense_heads.domains:
            predicted, target = self.predicted(values, name), values["targets"][name]
            distance = get_domain(name).distance(predicted.values, target.values)
            losses[f"loss_{name}"] = valid_mean(distance, target.valid)
        return losses

    def _targets(self, inputs: list[dict[str, Any]], frame: Maps) -> Targets:
        return Targets([record.get("domains", {}) for record in inputs], frame, self.num_classes)

    def _tag_head(self) -> TagHead | None:
        heads = (head for _, head in self.evidence_heads.named_heads())
        return next((head for head in heads if isinstance(head, TagHead)), None)

    def _tags(self, frame: Maps, features: Tensor) -> Maps:
        head = self._tag_head()
        assert head is not None
        logits = head.classifier(features).float()
        tags = logits.sigmoid()[..., None, None]
        if background := sorted(self.classes.background):
            # The head never learns these, and nearly every image has them.
            tags = tags.index_fill(1, tags.new_tensor(background).long(), 1.0)
        return replace(frame.showing(tags, frame.valid[..., :1, :1]), logits=[logits])


def on_grid(domain: str, source: str) -> Stage:
    """The stage from the logits named `source`, at any stride, to "predicted_<domain>"."""

    def activate(frame: Maps, logits: Tensor) -> Maps:
        # A separate autograd node, so that its gradient excludes other readers of the logits.
        logits = logits.view_as(logits)
        values = get_domain(domain).activate(resized(logits, frame.size))
        return replace(frame.showing(values), logits=[logits])

    return Stage(["frame", source], f"predicted_{domain}", activate)
