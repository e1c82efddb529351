"""True evidence on made-up scenes: it neither multiplies objects nor labels one twice."""

from collections import Counter

import pytest
import torch
from torchvision.ops import box_iou

from ev_detectron import Evidence, load_config
from ev_detectron.conditioning.posterior.likelihoods import Reliabilities
from ev_detectron.conditioning.posterior.objects import ObjectSettings, object_posterior
from ev_detectron.evidence import ClassNames, read_claims
from ev_detectron.modeling import BeliefSet

CLASSES = ClassNames(["cup", "bowl", "dog", "cat"])
RELIABILITIES = Reliabilities(load_config(model="detr-coco").EVIDENCE.POSTERIOR, CLASSES)
SETTINGS = ObjectSettings(objectness=0.5, overconfidence=2.5)
MODELS = {
    f"{scores}, NMS at {iou}": BeliefSet(
        "logits", {i: i for i in range(4)}, sigmoid=scores == "sigmoid", nms_iou=iou
    )
    for scores in ("softmax", "sigmoid")
    for iou in (0.3, 0.5, 0.7, 1)
}
each_model = pytest.mark.parametrize("beliefs", MODELS.values(), ids=list(MODELS))


def scene(seed, beliefs):
    """Objects by class, and a detector's view of them: duplicates, confusions and clutter."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    classes = torch.randint(3, (1 + seed % 6,), generator=generator)
    corners = 0.7 * torch.rand(len(classes) + 6, 2, generator=generator)
    places = torch.cat([corners, corners + 0.25], dim=1)
    boxes = places.repeat_interleave(5, dim=0) + 0.02 * normal(5 * len(places), 4)
    logits = (normal(len(places), 5) - torch.tensor([3, 3, 3, 3, 0])).clone()
    logits[range(len(classes)), classes] += 3.5 + 2.5 * normal(len(classes))
    logits[range(len(classes)), (classes + 1) % 4] += 2.5
    logits = logits.repeat_interleave(5, dim=0) + normal(len(boxes), 5)
    return Counter(classes.tolist()), logits[:, :4] if beliefs.sigmoid else logits, boxes


def detect(beliefs, logits, boxes, cut):
    """Greedy NMS, as (region, class) pairs that score over `cut`."""
    scores = (logits.sigmoid() if beliefs.sigmoid else logits.softmax(dim=1))[:, :4]
    overlaps, kept = box_iou(boxes, boxes), []
    for region, index in sorted((scores > cut).nonzero().tolist(), key=lambda p: -scores[*p]):
        if all(c != index or overlaps[r, region] <= beliefs.nms_iou + 1e-6 for r, c in kept):
            kept.append((region, index))
    return kept


def conditioned(beliefs, evidence, logits, boxes):
    claims = read_claims(evidence, CLASSES)
    likelihoods = {index: RELIABILITIES.likelihood(index, claims[index]) for index in claims}
    return object_posterior(beliefs, likelihoods, SETTINGS, logits, boxes)


def true_evidence(truth):
    counts = {CLASSES.names[index]: count for index, count in truth.items()}
    return {
        "tags": Evidence(tags=list(counts)),
        "mentions": Evidence([f"a {name}" for name in counts]),
        "numbers": Evidence([f"{n} {name}{'s' if n > 1 else ''}" for name, n in counts.items()]),
        "counts": Evidence(counts=counts),
        "exhaustive counts": Evidence(counts=counts, tags_exhaustive=True),
    }


@each_model
def test_true_evidence_takes_no_class_above_both_the_truth_and_plain_inference(beliefs):
    gained = 0
    for seed in range(15):
        truth, logits, boxes = scene(seed, beliefs)
        for kind, evidence in true_evidence(truth).items():
            updated = conditioned(beliefs, evidence, logits, boxes)
            for cut in (0.5, 0.7, 0.9):
                before, after = (
                    Counter(index for _, index in detect(beliefs, values, boxes, cut))
                    for values in (logits, updated)
                )
                for index, count in truth.items():
                    assert after[index] <= max(count, before[index]), (seed, kind, cut)
                    gained += after[index] > before[index]
    assert gained > 10


@each_model
def test_evidence_gives_no_object_a_second_confident_label(beliefs):
    added = 0
    for seed in range(15):
        truth, logits, boxes = scene(seed, beliefs)
        overlaps = box_iou(boxes, boxes)
        plain = (logits.sigmoid() if beliefs.sigmoid else logits.softmax(dim=1)) > 0.7
        for evidence in (*true_evidence(truth).values(), Evidence(["a cat and a bowl"])):
            after = detect(beliefs, conditioned(beliefs, evidence, logits, boxes), boxes, 0.7)
            for region, index in (pair for pair in after if not plain[pair]):
                added += 1
                for other, its_class in set(after) - {(region, index)}:
                    assert overlaps[region, other] <= (0.5 if its_class == index else 0.7), seed
    assert added > 10


def scores(probabilities, boxes, evidence):
    logits, boxes = torch.tensor(probabilities).log(), torch.tensor(boxes)
    return conditioned(MODELS["softmax, NMS at 1"], evidence, logits, boxes).softmax(dim=1)


BOX, ELSEWHERE = [0.0, 0.0, 0.6, 0.6], [0.7, 0.7, 0.9, 0.9]


def test_a_count_finds_the_missed_object_and_not_a_duplicate():
    dogs = [[1e-4, 1e-4, p, 1e-4, 1 - p] for p in (0.99, 0.45, 0.3)]
    after = scores(dogs, [BOX, BOX, ELSEWHERE], Evidence(counts={"dog": 2}))
    assert (after[:, 2] > 0.7).tolist() == [True, False, True]


def test_boxes_that_differ_only_outside_the_image_are_one_object():
    dogs = [[1e-4, 1e-4, p, 1e-4, 1 - p] for p in (0.99, 0.45)]
    after = scores(dogs, [BOX, [-0.6, -0.6, 0.6, 0.6]], Evidence(counts={"dog": 2}))
    assert (after[:, 2] > 0.5).tolist() == [True, False]


def test_a_mention_relabels_an_object_or_leaves_it():
    cup, maybe_bowl = [0.99, 1e-4, 1e-4, 1e-4, 0.01], [0.01, 0.3, 1e-4, 1e-4, 0.69]
    after = scores([cup, maybe_bowl], [BOX, BOX], Evidence(["a bowl"]))
    assert after[0, 0] > 0.9
    assert after[:, 1].max() < 0.5
    assert scores([maybe_bowl], [BOX], Evidence(["a bowl"]))[0, 1] > 0.7
    assert scores([[0.75, 0.2, 1e-4, 1e-4, 0.05]], [BOX], Evidence(["a bowl"]))[0, 1] > 0.7


def test_a_mention_takes_an_object_from_a_label_that_is_no_longer_confident():
    cup, maybe_bowl = [0.72, 0.2, 1e-4, 1e-4, 0.08], [0.01, 0.45, 1e-4, 1e-4, 0.54]
    after = scores([cup, maybe_bowl], [BOX, BOX], Evidence(["a bowl"]))
    assert (after[:, :2] > 0.5).tolist() == [[False, False], [False, True]]
    assert after[1, 1] > 0.7


def test_a_mention_that_favours_a_large_object_does_not_cost_a_small_one_its_label():
    dogs = [[1e-4, 1e-4, p, 1e-4, 1 - p] for p in (0.6, 0.72)]
    assert scores(dogs, [BOX, ELSEWHERE], Evidence(["a dog"]))[1, 2] > 0.72


def test_exhaustive_tags_may_pass_several_objects_to_one_class():
    cats = [[1e-4, 1e-4, 0.15, 0.84, 0.01]] * 2
    after = scores(cats, [BOX, ELSEWHERE], Evidence(tags=["dog"], tags_exhaustive=True))
    assert (after[:, 2] > 0.7).all()


def test_an_image_without_regions_stays_so():
    beliefs, evidence = MODELS["softmax, NMS at 0.5"], Evidence(counts={"dog": 2})
    assert conditioned(beliefs, evidence, torch.zeros(0, 5), torch.zeros(0, 4)).shape == (0, 5)


@pytest.mark.parametrize("method", ["posterior", "weights"])
@pytest.mark.parametrize("nms_iou", [0.5, 1.0])
def test_a_count_does_not_multiply_a_trained_models_detections(predictor, image, method, nms_iou):
    model = predictor(
        *("EVIDENCE.METHOD", method, "MODEL.ROI_HEADS.NMS_THRESH_TEST", nms_iou),
        *("EVIDENCE.WEIGHTS.LOSS", "beliefs", "EVIDENCE.WEIGHTS.OPTIMIZER", "Polyak"),
        *("EVIDENCE.WEIGHTS.LR", 10, "EVIDENCE.WEIGHTS.LAYERS", []),
    )
    encoded = model.encode(image)

    def confident(evidence, index):
        found = model(encoded, evidence)["instances"]
        return int(((found.scores > 0.7) & (found.pred_classes == index)).sum())

    for index, name in enumerate(model.class_names):
        for count in (1, 3):
            assert confident({"counts": {name: count}}, index) <= max(count, confident(None, index))
