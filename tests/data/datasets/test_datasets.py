import json
import os
import uuid
from pathlib import Path

import pytest
from detectron2.data import DatasetCatalog
from support import write_shapes

from ev_detectron import EvidenceTrainer, InputError, add_evidence, register_coco_evidence
from ev_detectron.data import (
    image_key,
    load_records,
    load_test_records,
    load_training_records,
    register_config_datasets,
)
from ev_detectron.data.datasets.builtin import split_ids
from ev_detectron.data.labels import InstanceLabels
from ev_detectron.evaluation import EvaluationSet
from ev_detectron.evaluation.metrics.coco_ground_truth import ground_truth
from ev_detectron.evaluation.metrics.instances import InstanceScoring
from ev_detectron.loading.models import build_model


@pytest.fixture
def files(tmp_path):
    return {key.lower(): path for key, path in write_shapes(tmp_path, "own", 4, seed=0).items()}


def register(**files):
    name = uuid.uuid4().hex
    register_coco_evidence(name, **files)
    return name


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def test_sparse_category_ids_are_kept_beside_contiguous_labels(files):
    name = register(**files)
    labels = {a["category_id"] for record in load_records(name) for a in record["annotations"]}
    assert labels <= {0, 1, 2}
    assert InstanceLabels().classes(name).category_ids == [1, 7, 90]


def test_image_level_fields_of_an_instances_file_are_evidence(files):
    edit(files["instances"], lambda c: c["images"][0].update(tags=["red box"], caption="hello"))
    records = load_records(register(images=files["images"], instances=files["instances"]))
    assert records[0]["evidence"].to_dict() == {"captions": ["hello"], "tags": ["red box"]}
    assert not records[1]["evidence"]


def test_a_file_as_labelling_tools_write_it_reads_like_a_clean_one(files):
    files["images"] = os.path.dirname(files["images"])

    def move(separator):
        def change(content):
            for image in content["images"]:
                image["file_name"] = f"images{separator}own_{image['id']}.png"
                image["extra"] = {"name": "original.png"}

        for kind in ("instances", "captions"):
            edit(files[kind], change)

    move("/")
    expected = load_records(register(**files))
    move("\\")
    edit(files["instances"], lambda c: [annotation.update(id=0) for annotation in c["annotations"]])
    for path in map(Path, (files["instances"], files["captions"])):
        path.write_text(path.read_text(), encoding="utf-8-sig")
    for annotation in (a for record in expected for a in record["annotations"]):
        annotation["source_id"] = 0
    assert load_records(register(**files)) == expected
    assert not any(record["evidence"].extra for record in expected)


def test_boxes_without_masks_are_refused_for_a_mask_model(files, new_cfg):
    edit(files["instances"], lambda c: c["annotations"][0].pop("segmentation"))
    with pytest.raises(InputError, match=r"own_0\.png: an object has no segmentation"):
        load_training_records(new_cfg("DATASETS.TRAIN", [register(**files)]))


def test_a_data_set_of_boxes_may_train_beside_one_with_masks_but_not_alone(files, new_cfg):
    edit(files["instances"], lambda c: [obj.pop("segmentation") for obj in c["annotations"]])
    cfg = new_cfg("DATASETS.TRAIN", ["shapes_train", boxes := register(**files)])
    register_config_datasets(cfg)
    records, _ = load_training_records(cfg)
    assert {"segmentation" in obj for r in records for obj in r.get("annotations", [])} == {
        True,
        False,
    }
    with pytest.raises(InputError, match="MASK_ON False"):
        load_training_records(new_cfg("DATASETS.TRAIN", [boxes]))


def test_captions_follow_file_names_when_the_files_number_images_apart(files):
    expected = [record["evidence"] for record in load_records(register(**files))]

    def renumber(content):
        for image in content["images"]:
            image["id"] = 3 - image["id"]
        for caption in content["annotations"]:
            caption["image_id"] = 3 - caption["image_id"]

    edit(files["captions"], renumber)
    assert [record["evidence"] for record in load_records(register(**files))] == expected


def test_caption_only_images_train_the_heads_but_not_the_detector(files, new_cfg):
    edit(files["instances"], lambda c: c["images"].pop(0))
    name = register(**files)
    records, _ = load_training_records(new_cfg("DATASETS.TRAIN", [name]))
    labelled = {record["image_id"]: "annotations" in record for record in records}
    assert labelled == {0: False, 1: True, 2: True, 3: False}

    keep_empty = new_cfg("DATASETS.TRAIN", [name], "DATALOADER.FILTER_EMPTY_ANNOTATIONS", False)
    by_id = {record["image_id"]: record for record in load_training_records(keep_empty)[0]}
    assert by_id[3]["annotations"] == []
    assert "annotations" not in by_id[0]


@pytest.mark.parametrize("kind", ["file", "names", "ids", "function"])
def test_one_call_adds_evidence(files, tmp_path, kind):
    evidence = {"tags": ["blue box"]}
    (tmp_path / "e.jsonl").write_text(json.dumps({"file_name": "own_2.png", **evidence}))
    name = register(images=files["images"], instances=files["instances"])
    sources = {
        "file": tmp_path / "e.jsonl",
        "names": {"own_2.png": evidence},
        "ids": {2: evidence},
        "function": lambda record: evidence if record["image_id"] == 2 else None,
    }
    add_evidence(name, sources[kind])
    found = [record.get("evidence") or None for record in DatasetCatalog.get(name)]
    assert found == [None, None, evidence, None]


def test_evidence_fields_directly_on_a_record_are_its_evidence(files):
    records = DatasetCatalog.get(register(images=files["images"], instances=files["instances"]))
    fields = {"captions": ["a box"], "absent_tags": ["red box"], "counts": {"blue box": 2}}
    records[0] |= {**fields, "tags": "blue box", "evidence": {"tags": ["green box"]}}
    DatasetCatalog.register(name := uuid.uuid4().hex, lambda: records)
    first, second, *_ = load_records(name)
    assert first["evidence"].to_dict() == {**fields, "tags": ["green box", "blue box"]}
    assert not first.keys() & fields.keys()
    assert not second["evidence"]

    records[1]["tags"] = [3]
    with pytest.raises(InputError, match=r"own_1\.png: 'tags' must be a list of strings"):
        load_records(name)


def count_objects(name, **wanted):
    objects = [a for record in load_records(name) for a in record["annotations"]]
    return sum(wanted.items() <= annotation.items() for annotation in objects)


def test_weak_detections_are_no_ground_truth(files):
    total = count_objects(register(**files))
    edit(files["instances"], lambda c: c["annotations"][0].update(score=0.3))
    assert count_objects(register(**files)) == total
    edit(files["instances"], lambda c: c["annotations"][1].update(score=0.04))
    with pytest.raises(InputError, match=rf"own\.json: 1 of its {total} objects score under"):
        load_records(register(**files))
    for min_score, left_out in ((0, 0), (0.3, 1), (0.7, 2)):
        assert count_objects(register(**files, min_score=min_score)) == total - left_out
    with pytest.raises(InputError, match="MIN_SCORE from 0 to 1"):
        register(**files, min_score=70)


def test_a_class_of_crowds_stops_until_the_user_says_what_they_are(files, new_cfg):
    def brush(content):
        for annotation in content["annotations"]:
            annotation.update(category_id=7, iscrowd=1)
        content["annotations"][0].update(category_id=1, iscrowd=0)

    edit(files["instances"], brush)
    with pytest.raises(InputError, match=r"'green box' have iscrowd 1.*CROWDS: objects"):
        load_records(register(**files))
    crowds = count_objects(register(**files, crowds="ignore"), iscrowd=1)
    register_config_datasets(new_cfg("EVIDENCE.DATASETS.brushed", {**files, "CROWDS": "objects"}))
    assert count_objects("brushed", category_id=1, iscrowd=0) == crowds > 0


def test_a_polygon_of_two_points_keeps_its_box(files, new_cfg):
    total = count_objects(register(**files))
    edit(files["instances"], lambda c: c["annotations"][0].update(segmentation=[[1, 2, 3, 4]]))
    name = register(**files)
    assert count_objects(name) == total
    load_training_records(new_cfg("DATASETS.TRAIN", [name], "MODEL.MASK_ON", False))
    with pytest.raises(InputError, match="an object has no segmentation"):
        load_training_records(new_cfg("DATASETS.TRAIN", [name]))


@pytest.mark.parametrize(
    ("fields", "scores_masks", "message"),
    [
        ({"bbox": [0, 0, 0, 0]}, True, "no box and no mask: annotation 99 ('red box') of "),
        ({"bbox": []}, True, "no box and no mask: annotation 99 ('red box') of "),
        ({"bbox": [1, 1, 9, 9]}, False, "a box and no mask, such as annotation 99 ('red box') of "),
        ({"bbox": [1, 1, 9, 9], "iscrowd": 1}, True, None),
    ],
)
def test_an_object_without_a_mask_never_hides_mask_ap_in_silence(
    files, new_cfg, monkeypatch, fields, scores_masks, message
):
    def add(content):
        for annotation in content["annotations"]:
            annotation["category_id"] = 1
        place = {"id": 99, "image_id": 0, "category_id": 1}
        content["annotations"].append({**place, "segmentation": [], **fields})

    edit(files["instances"], add)
    warnings = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, text: warnings.append(text))
    cfg = new_cfg()
    scoring = InstanceScoring(cfg, EvaluationSet(cfg, register(**files), build_model(cfg)))
    assert ("segm" in [measure.task for measure in scoring.measures]) == scores_masks
    if message:
        assert any(message in text and "own_0.png" in text for text in warnings)
    if scores_masks:
        truth = ground_truth(scoring.data)["annotations"]
        perfect = [{**annotation, "score": 1} for annotation in truth]
        assert scoring.scores(perfect, scoring.measures[0]).ap() == pytest.approx(100)


def test_evidence_that_matches_no_image_is_an_error(files):
    name = register(**files)
    add_evidence(name, {"other.png": {"tags": ["red box"]}})
    with pytest.raises(InputError, match="names no image"):
        load_records(name)


def test_default_test_evidence_is_one_caption_and_no_ground_truth(new_cfg):
    cfg = new_cfg()
    register_config_datasets(cfg)
    records, _ = load_test_records(cfg, "shapes_test")
    assert all(list(record["evidence"].to_dict()) == ["captions"] for record in records)
    assert all(len(record["evidence"].captions) == 1 for record in records)


def test_oracle_tags_are_exhaustive_even_without_objects(files, new_cfg):
    name = register(**files)
    cfg = new_cfg("EVIDENCE.TEST.ORACLE_TAGS", True)
    records = EvaluationSet(cfg, name, build_model(cfg)).records
    for record in records:
        truth = {annotation["category_id"] for annotation in record["annotations"]}
        assert InstanceLabels().classes(name).resolve(record["evidence"]) == (
            truth,
            {0, 1, 2} - truth,
        )


def test_training_images_are_left_out(files, new_cfg):
    name = register(**files)
    keys = [image_key(record) for record in load_records(name)]
    records, left_out = load_test_records(new_cfg(), name, keys[:3])
    assert ([record["image_id"] for record in records], left_out) == ([3], 3)
    with pytest.raises(InputError, match="SKIP_TRAINING_IMAGES"):
        load_test_records(new_cfg(), name, keys)


@pytest.mark.parametrize("split", ["TRAIN", "TEST"])
def test_an_unknown_tag_names_its_image_unless_it_is_an_alias(files, new_cfg, split):
    add_evidence(name := register(**files), {"own_1.png": {"tags": ["brick"]}})
    opts = [f"DATASETS.{split}", [name]]
    with pytest.raises(InputError, match=r"own_1\.png: Unknown tag 'brick'"):
        EvidenceTrainer(new_cfg(*opts))
    EvidenceTrainer(new_cfg(*opts, "EVIDENCE.ALIASES", "{red box: [brick]}"))


def test_a_tools_own_image_fields_are_skipped_with_a_note(files, new_cfg, monkeypatch):
    edit(files["instances"], lambda c: c["images"][1].update(tags=["batch 7"], objects=2))
    warnings = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, text: warnings.append(text))
    cfg, name = new_cfg(), register(images=files["images"], instances=files["instances"])
    assert not EvaluationSet(cfg, name, build_model(cfg)).records[1]["evidence"]
    assert "'batch 7'" in warnings[-1]
    assert "image 1: 'objects'" in warnings[0]


@pytest.mark.parametrize("split", ["TRAIN", "TEST"])
def test_a_spreadsheet_serves_a_data_set_and_its_other_words_are_skipped(
    files, new_cfg, tmp_path, split
):
    def trainer(rows):
        (tmp_path / "e.csv").write_text(f"Our photos\nImage;Things;Exhaustive\n{rows}")
        entry = {"IMAGES": files["images"], "EVIDENCE": str(tmp_path / "e.csv")}
        entry["COLUMNS"] = {"tags": "things"}
        return EvidenceTrainer(
            new_cfg(
                "EVIDENCE.DATASETS.own",
                entry,
                f"DATASETS.{split}",
                ["own"],
                "EVIDENCE.HEADS",
                ["tags"],
            )
        )

    made = trainer("own_1.png;red_box|sunset;yes\nown_2.png;blue box;yes")
    data = (
        made._records
        if split == "TRAIN"
        else EvaluationSet(made.cfg, "own", made.evidence_model).records
    )
    assert [record["evidence"].to_dict() for record in data] == [
        {"tags": ["red_box"]},
        {"tags": ["blue box"], "tags_exhaustive": True},
    ]
    with pytest.raises(InputError, match=r"No tag of .* 'sunset'"):
        trainer("own_1.png;sunset;")


def test_an_lvis_file_gives_its_negative_categories_as_absent_tags(files):
    def as_lvis(content):
        for image in content["images"]:
            image["coco_url"] = f"http://example.org/val/{image.pop('file_name')}"
            image["neg_category_ids"] = [90] * (image["id"] == 3)

    edit(files["instances"], as_lvis)
    records = load_records(register(images=files["images"], instances=files["instances"]))
    assert [record["evidence"].absent_tags for record in records] == [[], [], [], ["blue box"]]


def test_bad_data_names_the_file(files):
    with pytest.raises(InputError, match=r"captions_own\.json is not a COCO instances file"):
        load_records(register(images=files["images"], instances=files["captions"]))
    with pytest.raises(InputError, match=r"instances_own\.json is not a COCO captions file"):
        load_records(register(images=files["images"], captions=files["instances"]))
    os.remove(Path(files["images"], "own_2.png"))
    with pytest.raises(InputError, match=r"own_2\.png"):
        load_records(register(**files))


def test_missing_builtin_data_says_what_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(InputError, match=rf"(?s){tmp_path}/coco/annotations/captions_val.*Unpack"):
        load_records("coco_2017_val_captions")


def test_splits_are_disjoint():
    splits = [split_ids(f"coco_mini_{split}") for split in ("train", "tune", "test")]
    assert [len(ids) for ids in splits] == [1013, 150, 450]
    assert len(set.union(*splits)) == 1613


@pytest.mark.real_data
def test_a_mini_split_is_rebuilt_from_full_coco(tmp_path, monkeypatch):
    mini = Path(os.environ["DETECTRON2_DATASETS"], "coco_mini").resolve()
    expected = load_records("coco_mini_tune")
    assert {record["image_id"] for record in expected} == split_ids("coco_mini_tune")

    (tmp_path / "coco/annotations").mkdir(parents=True)
    (tmp_path / "coco/val2017").symlink_to(mini / "images")
    for kind in ("instances", "captions"):
        tune, test = (
            json.loads((mini / f"annotations/{kind}_{s}.json").read_text())
            for s in ("tune", "test")
        )
        both = {**tune, **{key: test[key] + tune[key] for key in ("images", "annotations")}}
        (tmp_path / f"coco/annotations/{kind}_val2017.json").write_text(json.dumps(both))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert len(load_records("coco_2017_val_captions")) == 600
    for rebuilt, original in zip(load_records("coco_mini_tune"), expected, strict=True):
        assert {**rebuilt, "file_name": ""} == {**original, "file_name": ""}


def test_evidence_beside_images_skips_hidden_folders(tmp_path):
    folder = tmp_path / ".photos"
    for name in ("a", "trip/b", ".thumbnails/a", "._a"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.jpg").touch()
        (folder / f"{name}.txt").write_text("A red box.")
    register_coco_evidence("beside", images=str(folder), evidence="txt")
    found = [record["file_name"] for record in load_records("beside")]
    assert found == [str(folder / "a.jpg"), str(folder / "trip/b.jpg")]
