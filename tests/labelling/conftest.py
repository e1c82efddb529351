import shutil

import pytest

from ev_detectron.labelling.labeller import Labeller


@pytest.fixture
def photos(image_folder, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for index in range(3):
        shutil.copy(image_folder / f"test_{index}.png", folder / f"{index}.png")
    (tmp_path / "e.csv").write_text("image,tags\n0.png,red box\n1.png,blue box\n")
    return folder


@pytest.fixture
def arguments(photos, tmp_path):
    return lambda output: [
        "predict",
        photos,
        "--evidence",
        tmp_path / "e.csv",
        "--output",
        tmp_path / output,
    ]


@pytest.fixture
def labelled(monkeypatch):
    """The names of the images that have been predicted."""
    names, label = [], Labeller.label

    def spy(self, job, *others):
        names.append(job.image.name)
        return label(self, job, *others)

    monkeypatch.setattr(Labeller, "label", spy)
    return names


@pytest.fixture
def no_drawing(monkeypatch):
    """Pictures show the bare photo, as drawing is slow."""
    for presenter in ("label_maps.SemSegPresenter", "instances.InstancePresenter"):
        target = f"ev_detectron.outputs.{presenter}.draw"
        monkeypatch.setattr(target, lambda _, photo, __: photo)
