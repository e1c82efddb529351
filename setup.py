import re
import site
from importlib.machinery import PathFinder
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "ev_detectron_cli/__init__.py").read_text())[
    0
]
# OpenCV has four names on PyPI, which overwrite each other's files, so ask for one only where there
# is none. pip hides the installed packages from this script, but `site` still knows their folders.
HAS_OPENCV = PathFinder.find_spec("cv2", [*site.getsitepackages(), site.getusersitepackages()])

setup(
    name="ev-detectron",
    version=VERSION,
    description="Detectron2 models that use evidence at test time, and whose outputs agree",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["ev_detectron*"]), "ev_detectron.configs"],
    package_dir={"ev_detectron.configs": "configs"},
    package_data={
        "ev_detectron": [
            "py.typed",
            "weights/*.safetensors",
            "data/datasets/splits/*.txt",
            "evidence/text/*.gz",
            "evidence/text/*.yaml",
            "labelling/migration/*.json",
            "*/*.html",
            "*/*.css",
            "*/*.js",
            "review/page/*.html",
            "review/page/*.css",
            "review/page/*.js",
        ],
        "ev_detectron_cli": ["py.typed"],
        "ev_detectron.configs": ["**/*.yaml"],
    },
    include_package_data=False,
    # Detectron2 is not on PyPI. It is built for one PyTorch and torchvision, which pip must not
    # replace, and brings fvcore and iopath.
    install_requires=[
        *([] if HAS_OPENCV else ["opencv-python-headless"]),
        # Reads XMP.
        "defusedxml",
        "emoji>=2.0",
        "filelock",
        "flask>=3.0",
        "ftfy>=6.1",
        "huggingface_hub>=0.23",
        "jinja2>=3.0",
        "lemminflect>=0.2.3",
        "matplotlib>=3.6",
        "networkx>=3.0",
        "numpy",
        "omegaconf>=2.1",
        "openpyxl>=3.1",
        "openvino>=2026.0; platform_machine in 'x86_64 AMD64' and sys_platform != 'darwin'",
        "pillow>=11.3",
        # conda-forge's Pillow is built without AVIF.
        "pillow-avif-plugin>=1.5",
        "pillow-heif>=1.0",
        "pycocoevalcap>=1.2",
        "pycocotools>=2.0.7",
        "pyyaml",
        "safetensors>=0.4",
        "scipy",
        # Detectron2 crops polygon masks with it, but does not declare it.
        "shapely",
        "tabulate",
        "timm>=1.0",
        "tokenizers",
        "tqdm",
        "transformers>=4.56",
        "waitress>=3.0.1",
        "werkzeug>=3.0",
        "wordninja>=2.0",
        "xxhash>=3.0",
    ],
    extras_require={
        "benchmark": ["onnx", "onnxruntime"],
        "demo": ["scikit-image"],
        "dev": [
            "build",
            "markdown-it-py",
            "mypy",
            "onnx",
            "onnxruntime",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-image",
            "supervision",
            "tifffile",
            "types-openpyxl",
            "types-PyYAML",
            "types-tabulate",
            "types-tqdm",
            "types-waitress",
        ],
    },
    entry_points={"console_scripts": ["ev-detectron = ev_detectron_cli:main"]},
)
