"""The package's layout, as docs/code.md maps it."""

import ast
import re
from collections import Counter

from support import REPO

import ev_detectron

PACKAGE = REPO / "ev_detectron"
# Each may import only from those after it.
LAYERS = [
    *("cli", "review", "learning", "labelling", "experiments", "tuning", "training", "evaluation"),
    *("inference", "loading", "outputs", "conditioning", "consistency", "modeling", "data"),
    *("domains", "runtime", "evidence", "config", "trained_parts", "paths", "registry", "errors"),
]
MODULES = [path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py"))]


def imported_layers(module, source):
    """The top-level parts of the package that the source of `module` imports from."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            paths = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ["ev_detectron", *module.parts][: -node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            paths = [[*base, alias.name] for alias in node.names]
        else:
            continue
        yield from (path[1] for path in paths if path[0] == "ev_detectron")


def upward_imports(module, source):
    layer = module.parts[0].removesuffix(".py")
    return set(imported_layers(module, source)) - set(LAYERS[LAYERS.index(layer) :])


def test_imports_point_down_the_layers():
    inner = (module for module in MODULES if not str(module).startswith("__"))
    found = {str(m): upward_imports(m, (PACKAGE / m).read_text()) for m in inner}
    assert {module: layers for module, layers in found.items() if layers} == {}


def test_an_upward_import_is_noticed_in_any_spelling():
    module = next(module for module in MODULES if module.parts[0] == "config.py")
    source = "from .data import x\nfrom . import cli, errors\ndef f(): import ev_detectron.tuning"
    assert upward_imports(module, source) == {"data", "cli", "tuning"}


def test_no_folder_is_crowded():
    tests = (REPO / "tests").rglob("*.py")
    sizes = Counter(path.parent for path in (*MODULES, *tests) if path.name != "__init__.py")
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}


def test_the_names_that_extensions_need_are_exported():
    manual = (REPO / "docs/extending.md").read_text()
    asked = re.findall(r"(?:[Ss]ubclass|[Rr]aise|list of|register it with) \[?`(\w+)`", manual)
    assert len(asked) > 4
    assert set(asked) <= set(ev_detectron.__all__)
