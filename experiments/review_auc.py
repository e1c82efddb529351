"""How well the review queue finds the images whose evidence was swapped.

A tenth of the images pass their evidence round among themselves. That is repeated with other
tenths, as 45 images alone leave much to chance.
"""

import argparse

import numpy as np
from scipy.stats import mannwhitneyu
from tqdm import tqdm

from ev_detectron import Evidence, EvidencePredictor
from ev_detectron.cli.common import config_from, run_guarded
from ev_detectron.evaluation import EvaluationSet
from ev_detectron.review.report import priority
from ev_detectron_cli.arguments import add_config_arguments

DRAWS = 200
KINDS = {
    "oracle tags": lambda given: Evidence(tags=given.tags),
    "oracle tags, exhaustive": lambda given: Evidence(tags=given.tags, tags_exhaustive=True),
    "one caption": lambda given: Evidence(captions=given.captions[:1]),
}


def run(args: argparse.Namespace) -> None:
    """Print the mean ROC-AUC for each kind of evidence."""
    cfg = config_from(args)
    cfg.EVIDENCE.TEST.ORACLE_TAGS = True
    predictor = EvidencePredictor(cfg)
    data = EvaluationSet(cfg, args.dataset, predictor.model)
    evidence, rng = [record["evidence"] for record in data.records], np.random.default_rng(0)
    # For each draw, whose evidence each image gets.
    givers = np.tile(images := np.arange(len(evidence)), (DRAWS, 1))
    for row in givers:
        ring = rng.choice(images, len(images) // 10, replace=False)
        row[ring] = np.roll(ring, 1)

    scores = {kind: np.zeros(givers.shape) for kind in KINDS}
    for image, (inputs,) in enumerate(tqdm(data.batches(), unit="image")):
        encoded = predictor.conditioned.encode(inputs)
        for giver in np.unique(givers[:, image]):
            for kind, part_of in KINDS.items():
                found = predictor.doubt(encoded, part_of(evidence[giver]))
                entry = {"doubt": found.score} if found else {}
                scores[kind][givers[:, image] == giver, image] = priority(entry)
    for kind, by_draw in scores.items():
        groups = [
            (priorities[row != images], priorities[row == images])
            for priorities, row in zip(by_draw, givers, strict=True)
        ]
        aucs = [mannwhitneyu(a, b).statistic / len(a) / len(b) for a, b in groups]
        low, high = np.percentile(aucs, [2.5, 97.5])
        print(f"{kind}: mean ROC-AUC {np.mean(aucs):.3f}, 95% of draws in [{low:.3f}, {high:.3f}]")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser, default_model="detr-coco")
    parser.add_argument("--dataset", default="coco_mini_test")
    run_guarded(run, parser.parse_args())
