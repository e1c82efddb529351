import ast
import json
import os
import runpy
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from skimage import data, io
from support import REPO, run_python

from ev_detectron.loading import ready_models
from ev_detectron_cli.arguments import READY_MODELS


def test_without_detectron2_the_import_says_how_to_get_it():
    # -S leaves out site-packages.
    done = run_python("-S", "-c", "import ev_detectron")
    assert "ImportError" in done.stderr
    assert "conda install -c conda-forge detectron2" in done.stderr


@pytest.mark.parametrize("arguments", ["--help", "--version", "predict --help", "predict"])
def test_help_and_usage_errors_come_without_torch(arguments):
    command = Path(sys.executable).with_name("ev-detectron")
    done = run_python("-X", "importtime", command, *arguments.split())
    assert done.returncode == (2 if arguments == "predict" else 0)
    assert done.stdout or "required" in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "detectron2", "numpy"}


def test_the_help_names_the_ready_models():
    assert ready_models() == READY_MODELS


def test_importing_opens_no_data_file_and_no_connection():
    script = """
import sys
import detectron2.engine, detectron2.evaluation, detectron2.modeling, detectron2.utils.visualizer
seen = []
watched = ("open", "socket.connect")
sys.addaudithook(lambda event, args: event in watched and seen.append(str(args[0])))
import ev_detectron
assert any("ev_detectron" in name for name in seen)
print([name for name in seen if ".py" not in name and not name.isdigit()])
"""
    done = run_python("-c", script)
    assert done.stdout.strip() == "[]", done.stderr


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree, without what it ignores."""
    folder = tmp_path_factory.mktemp("checkout")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPO, text=True).splitlines():
        if (REPO / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message", "test"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_predicts_with_the_ready_model(checkout, tmp_path, source):
    requirement = f"git+{checkout.as_uri()}"
    if source == "wheel":
        # Through a source distribution, which must hold the configs and weights too.
        built = run_python(
            "-m", "build", "--no-isolation", "--outdir", tmp_path, checkout, cwd=tmp_path
        )
        assert built.returncode == 0, built.stderr
        (requirement,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    flags = ["--no-deps", "--no-build-isolation", "--target", site]
    installed = run_python("-m", "pip", "install", *flags, requirement, cwd=tmp_path)
    assert installed.returncode == 0, installed.stderr

    io.imsave(tmp_path / "cat.png", data.chelsea())
    script = "from ev_detectron.paths import shipped_file as f; print(f('configs'), f('weights'))"
    located = run_python("-c", script, cwd=tmp_path, PYTHONPATH=str(site)).stdout.split()
    assert located == [str(site / "ev_detectron" / name) for name in ("configs", "weights")]
    command = [
        site / "bin/ev-detectron",
        "predict",
        "cat.png",
        "--caption",
        "a cat",
        "--output",
        "out",
    ]
    subprocess.run(
        [sys.executable, *command],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        check=True,
    )
    predictions = json.loads((tmp_path / "out/predictions.json").read_text())
    names = {category["id"]: category["name"] for category in predictions["categories"]}
    assert names[predictions["annotations"][0]["category_id"]] == "cat"
    assert predictions["images"][0]["conditioning"] == "conditioned"


def setup_arguments(monkeypatch, site_packages):
    """What setup.py declares, in an environment whose packages are in `site_packages`."""
    declared = {}
    monkeypatch.setattr("setuptools.setup", lambda **arguments: declared.update(arguments))
    monkeypatch.setattr("site.getsitepackages", lambda: [str(site_packages)])
    monkeypatch.setattr("site.getusersitepackages", lambda: str(site_packages))
    runpy.run_path(str(REPO / "setup.py"))
    return declared


def test_every_import_is_a_requirement_or_comes_with_detectron2(monkeypatch, tmp_path):
    modules = set()
    for path in REPO.glob("ev_detectron*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    modules -= {"ev_detectron", "ev_detectron_cli", *sys.stdlib_module_names}
    modules -= {"detectron2", "fvcore", "iopath", "torch", "torchvision", "yacs"}
    declared = setup_arguments(monkeypatch, tmp_path)
    requirements = declared["install_requires"] + declared["extras_require"]["benchmark"]
    required = {canonicalize_name(Requirement(line).name) for line in requirements}
    # conda's OpenCV lists no files.
    providers = packages_distributions() | {"cv2": ["opencv-python-headless"]}
    assert not {
        module
        for module in modules
        if required.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    }


def test_no_second_opencv_is_installed(monkeypatch, tmp_path):
    (tmp_path / "cv2").mkdir()
    (tmp_path / "cv2/__init__.py").touch()
    assert "opencv" not in str(setup_arguments(monkeypatch, tmp_path)["install_requires"])
