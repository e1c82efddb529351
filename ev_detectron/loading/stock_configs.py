"""Detectron2's own config files: those of its model zoo, and the expressions that they use."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import detectron2
import yaml

_ZOO = Path(detectron2.__file__).parent / "model_zoo/configs"
_EVAL_TAG = re.compile(rb"""!!python/object/apply:eval\s*\[\s*(["'])([^"']*)\1\s*\]""")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_MAX_NUMBER, _MAX_ITEMS = 1e6, 1000


def zoo_names() -> list[str]:
    """List the configs of Detectron2's model zoo, such as "COCO-Detection/....yaml"."""
    return sorted(path.relative_to(_ZOO).as_posix() for path in _ZOO.glob("*/*.yaml"))


def find_in_zoo(name: str) -> tuple[str, str | None] | None:
    """The config file of a model-zoo name, and the address of its trained weights if it has any."""
    name = name.removesuffix(".yaml")
    if f"{name}.yaml" not in zoo_names():
        return None
    # Importing detectron2.model_zoo needs pkg_resources, which setuptools 82 removed.
    source = ast.parse((_ZOO.parent / "model_zoo.py").read_bytes())
    assignments = (node for node in ast.walk(source) if isinstance(node, ast.Assign))
    constants = {ast.unparse(node.targets[0]): node.value for node in assignments}
    prefix = ast.literal_eval(constants["S3_PREFIX"])
    suffix = ast.literal_eval(constants["CONFIG_PATH_TO_URL_SUFFIX"]).get(name)
    return f"{_ZOO / name}.yaml", suffix and f"{prefix}{name}/{suffix}"


def without_size_expressions(config: bytes) -> bytes:
    """Replace each `eval` tag that computes a list of sizes with that list, without running it.

    RetinaNet's anchors and Mask2Former's training sizes are written so. Any other tag stays, for
    the YAML reader to refuse.
    """

    def sizes(match: re.Match[bytes]) -> bytes:
        try:
            values = _comprehension(ast.parse(match[2].strip(), mode="eval").body)
        except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError):
            return match[0]
        return yaml.safe_dump(values, default_flow_style=True, width=float("inf")).strip().encode()

    return _EVAL_TAG.sub(sizes, config)


def _comprehension(node: ast.expr) -> list[Any]:
    """The value of `[<numbers> for x in <numbers>]`. Raises `ValueError` for anything else."""
    match node:
        case ast.ListComp(item, [ast.comprehension(ast.Name(variable), source, [])]):
            return [_numbers(item, {variable: value}) for value in _sequence(source)]
    raise ValueError


def _sequence(node: ast.expr) -> Sequence[Any]:
    match node:
        case ast.Call(ast.Name("range"), arguments, []):
            values = range(*(_number(argument, {}) for argument in arguments))
        case _:
            values = _numbers(node, {})
    if len(values) > _MAX_ITEMS:
        raise ValueError
    return values


def _numbers(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_numbers(item, variables) for item in node.elts]
    return _number(node, variables)


def _number(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    value = None
    match node:
        case ast.Constant(constant):
            value = constant
        case ast.Name(name):
            value = variables.get(name)
        case ast.Call(ast.Name("int" | "round" as function), [argument], []):
            value = (int if function == "int" else round)(_number(argument, variables))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            operands = _number(left, variables), _number(right, variables)
            # A huge power overflows at once in floats, and would take minutes in integers.
            _OPERATORS[type(sign)](*map(float, operands))
            value = _OPERATORS[type(sign)](*operands)
    if not isinstance(value, int | float) or abs(value) > _MAX_NUMBER:
        raise ValueError
    return value
