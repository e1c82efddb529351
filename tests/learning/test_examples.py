"""What `learn` makes of its inputs, before any training."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from colours import Collection
from rectangles import Folder

from ev_detectron import InputError
from ev_detectron.evidence import Claim, ClassNames, read_claims
from ev_detectron.labelling.image_files import ImageFile
from ev_detectron.learning.examples import Example, most_useful, shuffled, split
from ev_detectron.learning.sources import Sources
from ev_detectron.review.folder.session import open_session


def examples_of(inputs, classes, labels=()):
    sources = Sources(inputs, labels, Path("unused"), "")
    return {x.image.name: x for x in sources.examples(classes, [], {}, exhaustive=False)}, sources


def test_a_folder_of_labels_gives_back_the_words_that_its_model_skipped(tmp_path, capsys):
    folder = Folder(tmp_path, [f"{name}.png" for name in "abcdefg"])
    rows = [f"{name}.png,red;forklift," for name in "abcde"] + ["f.png,,forklift", "g.png,green,"]
    (tmp_path / "e.csv").write_text("\n".join(["file_name,tags,absent_tags", *rows]))
    assert folder.predict("--evidence", tmp_path / "e.csv", "--exhaustive") is None
    assert (
        "`ev-detectron learn` with the same --evidence and --add-classes forklift"
        in capsys.readouterr().err
    )
    with open_session(folder.labels) as session:
        session.accept("a.png", session.state("a.png").revision)
    classes = ClassNames(["red", "green", "blue", "forklift"])
    examples, _ = examples_of([folder.labels], classes)
    claims = {name: read_claims(example.evidence, classes) for name, example in examples.items()}
    assert claims["b.png"][3].present and not claims["f.png"][3].present
    # Neither "nothing else" nor accepting an image spoke of a class that there was not yet.
    assert sorted(claims["g.png"]) == [0, 1, 2]
    assert examples["a.png"].complete == {0, 1, 2} and claims["a.png"][3].present
    assert sorted(label.class_index for label in examples["a.png"].labels) == [0, 1]


@pytest.mark.parametrize(("empty", "are_negatives"), [(1, True), (5, False)])
def test_images_without_objects_are_negatives_only_in_a_finished_file(
    tmp_path, empty, are_negatives
):
    collection = Collection(tmp_path, [["grey"]] * 3 + [[]] * empty)
    labels = [collection.labels({"grey": "stone"})]
    examples, sources = examples_of([collection.photos], ClassNames(["red", "stone"]), labels)
    assert sources.added_classes == ["stone"] and bool(sources.notes) != are_negatives
    assert examples["03.png"].absent == ({1} if are_negatives else set())
    x, y, width, height = collection.scenes["00.png"]["grey"]
    (label,) = examples["00.png"].labels
    assert np.allclose(np.multiply(label.box, [96, 64] * 2), [x, y, x + width, y + height])


def test_bad_labels_are_named(tmp_path):
    collection = Collection(tmp_path, [["grey"]])
    with pytest.raises(InputError, match=r"gone\.json does not exist"):
        examples_of([collection.photos], ClassNames(["a"]), [tmp_path / "gone.json"])
    content = json.loads((path := collection.labels({"grey": "stone"})).read_text())
    content["images"][0]["file_name"] = "other.png"
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"other\.png"):
        examples_of([collection.photos], ClassNames(["a"]), [path])


def tagged(classes):
    return shuffled(
        Example(ImageFile(Path(f"{n}.jpg"), ""), claims={int(index): Claim(True)}, photo=str(n))
        for n, index in enumerate(classes)
    )


@pytest.mark.parametrize("seed", range(5))
def test_each_class_keeps_half_of_its_images_and_no_seen_one_is_held_out(seed):
    examples = tagged(np.random.default_rng(seed).geometric(0.4, 60))
    seen = {example.photo for example in examples[::3]}
    training, held_out = split(examples, {"all": seen})
    assert len(held_out) == 12 and sorted([*training, *held_out], key=examples.index) == examples
    assert not seen & {example.photo for example in held_out}
    kept, taken = (Counter(i for x in part for i in x.shown) for part in (training, held_out))
    assert all(taken[index] <= kept[index] for index in taken)


def test_a_limit_on_the_images_keeps_the_rare_classes():
    chosen = most_useful(tagged([0] * 200 + [1] * 3), [0, 1], 10)
    assert Counter(index for example in chosen for index in example.shown) == {0: 7, 1: 3}
