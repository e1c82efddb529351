"""Clicks and boxes as people give them."""

import json

import numpy as np
import pycocotools.mask as mask_util
import pytest
import torch

from ev_detectron import Evidence, InputError
from ev_detectron.evidence import ClassNames, ResolvedEvidence, WordFilter, gather_evidence

CLASSES = ClassNames(["dog", "cat", "couch"])
DOG = {"class": "dog", "points": [[5, 6]]}


def resolved(**fields):
    return ResolvedEvidence.of(Evidence(**fields), CLASSES).validate()


def test_arrays_tuples_and_a_lone_entry_become_plain_json():
    given = {"class": " dog", "points": np.array([5, 6]), "outside": [], "bbox": None}
    boxed = {"bbox": torch.tensor([1, 2, 3.5, 4])}
    evidence = Evidence(objects=(given, DOG, boxed), absent_objects={"points": [(1, 1)]})
    assert json.loads(json.dumps(evidence.to_dict())) == {
        "objects": [DOG, {"bbox": [1, 2, 3.5, 4]}],
        "absent_objects": [{"points": [[1, 1]]}],
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"objects": "dog"}, "list of dicts"),
        ({"objects": [{"class": "dog"}]}, r"objects\[0\] needs 'points' or 'bbox'"),
        ({"objects": [DOG, {"point": [1, 2]}]}, r"objects\[1\].*Did you mean 'points'"),
        ({"objects": [{"points": [[1, 2, 3]]}]}, "pairs"),
        ({"objects": [{"points": [[1, float("nan")]]}]}, "pairs"),
        ({"objects": [{"points": [[1, 2]] * 101}]}, "up to 100"),
        ({"objects": [{"bbox": [1, 2, 0, 3]}]}, "sides above 0"),
        ({"objects": [{**DOG, "class": 3}]}, "must be a name"),
        ({"objects": [{**DOG, "class": "dgo"}]}, "Unknown class 'dgo'"),
        ({"objects": [DOG] * 1001}, "limit"),
        ({"absent_objects": [{**DOG, "outside": [[1, 1]]}]}, "cannot have the key 'outside'"),
        ({"objects": [{**DOG, "outside": [[5.2, 6]]}]}, "both in 'points' and in 'outside'"),
        ({"objects": [{**DOG, "bbox": [20, 20, 5, 5]}]}, "outside its 'bbox'"),
        ({"objects": [DOG, {**DOG, "class": "cat"}]}, "each entry is another object"),
        ({"objects": [DOG], "absent_objects": [{**DOG, "class": "dogs"}]}, "there and not there"),
        ({"objects": [{"bbox": [1] * 4}], "absent_objects": [{"bbox": [1] * 4}]}, "not there"),
        ({"objects": [DOG], "absent_tags": ["dog"]}, "both present and absent"),
        ({"objects": [DOG, {**DOG, "points": [[9, 9]]}], "counts": {"dog": 1}}, "counted as 1"),
    ],
)
def test_bad_or_contradictory_objects_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        resolved(**fields)


def test_an_exhaustive_list_does_not_rule_out_what_is_pointed_at():
    not_a_cat = {**DOG, "class": "cat"}
    evidence = resolved(tags="sofa", tags_exhaustive=True, objects=[DOG], absent_objects=not_a_cat)
    assert evidence.known_tags.absent == {1}
    assert [(r["source"], r["class"], r["present"]) for r in evidence.readings[1:]] == [
        ("objects", "dog", True),
        ("absent_objects", "cat", False),
    ]


def test_every_true_mask_is_taken_and_a_cut_one_is_not():
    rng = np.random.default_rng(0)
    for _ in range(30):
        pixels = (rng.random(rng.integers(1, 9, 2)) < rng.random()).repeat(rng.integers(1, 90), 0)
        rle = mask_util.encode(np.asfortranarray(pixels, np.uint8))
        assert Evidence(objects=[{**DOG, "segmentation": rle}]).objects[0]["segmentation"]
        for broken in ({**rle, "counts": rle["counts"][:-1]}, {**rle, "size": [1000, 1]}):
            with pytest.raises(InputError, match="whole mask"):
                Evidence(objects=[{**DOG, "segmentation": broken}])


@pytest.mark.parametrize(
    ("name", "text", "objects"),
    [
        ("e.jsonl", json.dumps({"file_name": "a.jpg", "objects": [DOG]}), [DOG]),
        ("e.csv", 'image,Objects\na.jpg,"[{""class"": ""dog"", ""points"": [[5, 6]]}]"', [DOG]),
        ("e.csv", f'image,objects\na.jpg,"{[DOG]}"', [DOG]),
        # Other tools' columns of that name.
        ("e.csv", "image,objects,tags\na.jpg,3,dog", []),
        ("e.jsonl", '{"file_name": "a.jpg", "objects": {"bbox": [[1, 1, 2, 2]]}}', []),
    ],
)
def test_files_give_objects(tmp_path, name, text, objects):
    (tmp_path / name).write_text(text)
    found = gather_evidence([tmp_path / name], [tmp_path / "a.jpg"], ["a.jpg"])
    assert found.evidence[0].objects == objects
    assert bool(found.ignored_columns) == (not objects)


def test_a_files_object_of_an_unknown_class_is_skipped_and_named():
    given = Evidence(objects=[DOG, {"class": "helmet", "points": [[1, 1]]}])
    assert WordFilter(CLASSES)(given, []) == (Evidence(objects=[DOG]), ["helmet"])
