import json
import re

import pytest
import transformers
from detectron2.utils.file_io import PathManager
from safetensors import safe_open
from support import REPO

from ev_detectron import InputError, load_config
from ev_detectron.modeling.layers.fusion import _sentence_model
from ev_detectron.paths import split_revision

DETR_COMMIT = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"


@pytest.mark.parametrize(
    ("repository", "suffix", "revision"),
    [
        ("facebook/detr-resnet-50", "", DETR_COMMIT),
        ("facebook/detr-resnet-50", "@main", "main"),
        ("someone/model", "", "main"),
        ("someone/model", "@v1.0", "v1.0"),
        ("someone/model", "@refs%2Fpr%2F3", "refs/pr/3"),
    ],
)
def test_a_hub_path_asks_for_its_revision(monkeypatch, repository, suffix, revision):
    requests = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda **asked: requests.append(asked))
    PathManager.get_local_path(f"hf://{repository}{suffix}/folder/a@b.safetensors")
    assert requests == [
        {"repo_id": repository, "filename": "folder/a@b.safetensors", "revision": revision}
    ]


def test_a_hub_path_needs_a_file():
    with pytest.raises(InputError, match=r"hf://owner/name\[@revision\]/file"):
        PathManager.get_local_path("hf://someone/model@v1")


def test_all_that_ships_builds_on_a_fixed_commit():
    texts = [path.read_text() for path in (REPO / "configs").rglob("*.yaml")]
    for path in (REPO / "ev_detectron/weights").glob("*.safetensors"):
        with safe_open(path, framework="pt") as file:
            texts.append(json.loads(file.metadata()["ev_detectron"])["provenance"].get("base", ""))
    names = set(re.findall(r"hf://([^/]+/[^/]+)/", "\n".join(texts)))
    assert names >= {"facebook/detr-resnet-50", "facebook/dinov2-small", "timm/resnet18.a1_in1k"}
    names.add(load_config(model="detr-coco").EVIDENCE.MULTIMODAL.SENTENCE_MODEL)
    assert not [name for name in names if not re.fullmatch("[0-9a-f]{40}", split_revision(name)[1])]


def test_the_sentence_model_is_pinned_and_a_folder_keeps_its_name(monkeypatch, tmp_path):
    def refuse(source, revision):
        raise OSError(f"{source} at {revision}")

    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: None)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", refuse)
    (folder := tmp_path / "me@work").mkdir()
    for name, request in {
        "sentence-transformers/all-MiniLM-L6-v2": "L6-v2 at 1110a243fdf4706b3f48f1d95db1a4f5529b4d",
        "someone/model@v1": "someone/model at v1",
        str(folder): "me@work at main",
    }.items():
        with pytest.raises(InputError, match=request):
            _sentence_model.__wrapped__(name)
