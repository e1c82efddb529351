import copy
import json

import numpy as np
import pycocotools.mask as mask_util
import pytest
from PIL import Image

from ev_detectron import InputError
from ev_detectron.data import read_coco_labels
from ev_detectron.data.files.label_files import CLASS_INDICES_KEY

SQUARE = [4, 2, 14, 2, 14, 10, 4, 10]
CLEAN = {
    "images": [
        {"id": 2, "file_name": "my a.jpg", "width": 30, "height": 20},
        {"id": 10, "file_name": "trip/b.jpg", "width": 30, "height": 20},
    ],
    "categories": [{"id": 2, "name": "cat"}, {"id": 10, "name": "dog"}],
    "annotations": [
        {"id": 1, "image_id": image_id, "category_id": image_id, "iscrowd": 0}
        | {"bbox": [4, 2, 10, 8], "area": 80, "segmentation": [SQUARE]}
        for image_id in (2, 10)
    ],
}
MISSING = object()


@pytest.fixture
def read(tmp_path):
    """Reads the clean file, with other lists, or other values in the first entry of a list."""
    for image in CLEAN["images"]:
        (path := tmp_path / "images" / image["file_name"]).parent.mkdir(exist_ok=True)
        Image.new("RGB", (30, 20)).save(path)

    def read(**changes):
        content = copy.deepcopy(CLEAN)
        for key, change in changes.items():
            if isinstance(change, dict) and key in CLEAN:
                merged = content[key][0] | change
                content[key][0] = {k: v for k, v in merged.items() if v is not MISSING}
            else:
                content[key] = change
        (tmp_path / "labels.json").write_text(json.dumps(content))
        names, records = read_coco_labels(tmp_path / "labels.json", tmp_path / "images")
        return names, [{k: v for k, v in r.items() if k != CLASS_INDICES_KEY} for r in records]

    return read


@pytest.fixture
def warnings(monkeypatch):
    texts = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, text: texts.append(text))
    return texts


def first_object(labels):
    return labels[1][0]["annotations"][0]


def save_turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 20)).save(path, exif=exif)


def test_a_file_gives_names_and_records_without_opening_an_image(read, tmp_path, monkeypatch):
    monkeypatch.delattr(Image, "open")
    names, records = read()
    assert names == ["cat", "dog"]
    assert [(r["file_name"], r["annotations"][0]["category_id"]) for r in records] == [
        (str(tmp_path / "images/my a.jpg"), 0),
        (str(tmp_path / "images/trip/b.jpg"), 1),
    ]


@pytest.mark.parametrize(
    "changes",
    [
        *({"annotations": {"area": value}} for value in (MISSING, None, [], "", "80", 0)),
        *({"annotations": {"iscrowd": value}} for value in (MISSING, None, "0", "False")),
        *(
            {"annotations": {"bbox": value}}
            for value in (MISSING, None, [], [0] * 4, [None] * 4, [14, 10, -10, -8], "4,2,10,8")
        ),
        *(
            {"annotations": {"segmentation": value}}
            for value in (
                SQUARE,
                [[str(number) for number in SQUARE]],
                json.dumps([SQUARE]),
                np.reshape(SQUARE, (4, 2)).tolist(),
                np.reshape(SQUARE, (1, 4, 2)).tolist(),
                [[], SQUARE],
                [[4, 2, 14, 10]],
            )
        ),
        {"annotations": {"image_id": "2", "category_id": 2.0, "bbox": ["4", "2", "10.0", "8"]}},
        {"annotations": [CLEAN["annotations"][0], *CLEAN["annotations"]]},
        *({"images": {"width": value, "height": value}} for value in (MISSING, None, 0, -1)),
        {"images": {"id": "2", "width": "30", "height": 20.0}},
        {"images": CLEAN["images"][::-1] * 2},
        *(
            {"images": {"file_name": name}}
            for name in (
                "images/my a.jpg",
                "..\\..\\studio\\media\\upload\\2\\my a.jpg",
                "/data/upload/3/0a1b2c3d-my_a.jpg",
                "/data/local-files/?d=photos/my%20a.jpg",
                "https://example.org/photos/my%20a.jpg?token=1",
                "MY A.JPG",
            )
        ),
        {"images": [CLEAN["images"][0], CLEAN["images"][1] | {"file_name": "b.jpg"}]},
        {"categories": {"id": "2", "name": " cat "}},
        {"categories": CLEAN["categories"][::-1] * 2},
        {"categories": [{"id": 0, "name": "_background_"}, *CLEAN["categories"]]},
        {"categories": [{"id": 0, "name": "cat"}, *CLEAN["categories"]]},
        {
            "categories": [
                {"id": 0, "name": "pets", "supercategory": "none"},
                *(category | {"supercategory": "pets"} for category in CLEAN["categories"]),
            ]
        },
    ],
)
def test_what_can_be_worked_out_reads_like_a_clean_file(read, changes, warnings):
    assert read(**changes) == read()
    assert not warnings


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"annotations": {"category_id": 3}}, r"annotation 1 of .*a\.jpg: its category_id 3 is"),
        ({"annotations": {"category_id": None}}, "it has no category_id"),
        ({"annotations": {"iscrowd": "maybe"}}, "iscrowd must be 0 or 1"),
        ({"annotations": {"bbox": [1, 2, 3]}}, r"bbox must be \[x, y"),
        ({"annotations": {"bbox": [1, 2, 3, float("nan")]}}, "its bbox cannot be read"),
        ({"annotations": {"segmentation": [[*SQUARE, 1e12, 0]]}}, "segmentation cannot be read"),
        ({"annotations": {"segmentation": [[*SQUARE, None, 0]]}}, "segmentation cannot be read"),
        ({"annotations": {"segmentation": {"size": [30, 20], "counts": [600]}}}, "has the size"),
        ({"annotations": {"segmentation": {"counts": [5, 5]}}}, "counts are not those"),
        ({"annotations": {"segmentation": {"counts": "b'12'"}}}, "counts are not those"),
        ({"annotations": [{"image_id": 7, "id": 4}]}, "annotation 4, whose image_id is 7"),
        ({"annotations": [{"image_id": 2, "category_id": 2, "bbox": [0.5] * 4}]}, "fractions"),
        ({"images": {"id": 10}}, r"my a\.jpg and trip/b\.jpg share the id 10"),
        ({"images": {"file_name": None}}, "needs an id and a file_name"),
        ({"images": {"file_name": "other/b.jpg"}}, r"do not exist, such as .*other/b\.jpg"),
        ({"images": {"file_name": "/old/b.jpg"}}, r"do not exist, such as /old/b\.jpg"),
        ({"categories": {"id": 10}}, "'cat' and 'dog' share the id 10"),
        ({"categories": {"id": None}}, "has no id"),
        ({"categories": []}, "no 'categories'"),
    ],
)
def test_anything_else_is_named_with_its_file(read, changes, message):
    with pytest.raises(InputError, match=message) as error:
        read(**changes)
    assert "labels.json" in str(error.value)


def test_a_tools_native_file_is_told_from_coco(tmp_path):
    (path := tmp_path / "tasks.json").write_text('[{"data": {"image": "a.jpg"}}]')
    with pytest.raises(InputError, match=r"tasks\.json is not a COCO .* export as COCO"):
        read_coco_labels(path, tmp_path)


def test_a_name_that_fits_two_images_is_never_guessed(read, tmp_path):
    (tmp_path / "images/home").mkdir()
    Image.new("RGB", (30, 20)).save(tmp_path / "images/home/b.jpg")
    with pytest.raises(InputError, match=r"can be .*home/b\.jpg or .*trip/b\.jpg"):
        read(images={"file_name": "b.jpg"})
    _, records = read(images={"file_name": "C:\\photos\\home\\b.jpg"})
    assert records[0]["file_name"].endswith("images/home/b.jpg")


@pytest.mark.parametrize("compressed", [False, True])
def test_a_mask_in_rle_gives_the_box_and_area(read, compressed):
    rle = mask_util.frPyObjects([SQUARE], 20, 30)[0]
    counts = rle["counts"].decode() if compressed else [82, *[8, 12] * 9, 8, 330]
    fields = {"segmentation": {"size": [20, 30], "counts": counts}, "bbox": None, "area": None}
    found = first_object(read(annotations=fields))
    assert (found["bbox"], found["area"]) == ([4, 2, 10, 8], 80)
    assert (mask_util.decode(found["segmentation"]) == mask_util.decode(rle)).all()


@pytest.mark.parametrize("polygon", [[4, 2, 14, 10], SQUARE[:-1]])
def test_a_line_or_a_broken_polygon_keeps_its_box_and_is_named(read, warnings, polygon):
    found = first_object(read(annotations={"segmentation": [polygon], "area": 30}))
    assert (found["bbox"], found.get("segmentation")) == ([4, 2, 10, 8], None)
    assert "annotation 1 of" in warnings[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"bbox": [], "area": [], "segmentation": [[]], "keypoints": [3, 3, 2]},
        {"bbox": [30, 2, 10, 8], "segmentation": []},
        {"image_id": 3},
    ],
)
def test_an_object_that_is_on_no_image_is_left_out_and_named(read, warnings, fields):
    assert read(annotations=fields)[1][0]["annotations"] == []
    assert "annotation 1" in warnings[0]


def test_categories_may_have_words_for_ids_or_share_a_name(read, warnings):
    objects = [
        annotation | {"category_id": key}
        for annotation, key in zip(CLEAN["annotations"], ("cat", "dog"), strict=True)
    ]
    assert (
        read(categories=[{"id": "cat"}, {"id": "dog", "name": ""}], annotations=objects) == read()
    )
    names, records = read(categories={"name": "dog"})
    assert (names, [r["annotations"][0]["category_id"] for r in records]) == (["dog"], [0, 0])
    assert "read as one class" in warnings[0]
    alone = read(categories=CLEAN["categories"][1:], annotations={"category_id": MISSING})
    assert alone == (names, records)


def test_cvats_rotated_box_is_the_box_around_it(read):
    fields = {"segmentation": [], "attributes": {"occluded": False, "rotation": 90.0}}
    assert first_object(read(annotations=fields))["bbox"] == pytest.approx([5, 1, 8, 10])


def test_a_missing_size_is_that_of_the_upright_photo(read, tmp_path):
    save_turned(tmp_path / "images/my a.jpg")
    record = read(images={"width": None})[1][0]
    assert (record["width"], record["height"]) == (20, 30)


def test_label_studios_labels_of_a_turned_photo_are_for_the_upright_one(read, tmp_path):
    save_turned(tmp_path / "images/my a.jpg")
    # The left half of the photo, drawn as a polygon and as a rectangle.
    polygon = {"bbox": [0, 0, 15, 20], "segmentation": [[0, 0, 15, 0, 15, 20, 0, 20]]}
    objects = [CLEAN["annotations"][0] | fields for fields in (polygon, {"bbox": [0, 0, 10, 30]})]
    objects[1]["segmentation"] = []
    _, (turned, plain) = read(annotations=objects, info={"contributor": "Label Studio"})
    assert (turned["width"], plain["width"]) == (20, 30)
    assert np.allclose([obj["bbox"] for obj in turned["annotations"]], [0, 0, 10, 30])
    assert np.allclose(turned["annotations"][0]["segmentation"], [0, 0, 10, 0, 10, 30, 0, 30])
