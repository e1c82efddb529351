"""Reading configs: files, ready models and KEY VALUE overrides."""

import ast
import io
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from ..config import CONFIG_VERSION, add_evidence_config
from ..errors import InputError, check_format_version, suggestion
from ..paths import shipped_file
from .hugging_face import hugging_face_keys, names_hugging_face_model
from .lazy_configs import read_lazy_config
from .model_folders import is_model_folder, model_folder_keys
from .stock_configs import find_in_zoo, without_size_expressions, zoo_names

_ARCHITECTURE = "MODEL.META_ARCHITECTURE"
_CONDITIONING_KEYS = (
    "EVIDENCE.METHOD",
    "EVIDENCE.RUNTIME",
    "EVIDENCE.OBJECTS.",
    "EVIDENCE.POSTERIOR.",
    "EVIDENCE.WEIGHTS.",
    "EVIDENCE.LATENT.",
    "EVIDENCE.CUSTOM.",
)


def ready_models() -> list[str]:
    """List the names of the trained models that ship with the package."""
    return sorted(path.stem for path in shipped_file("configs/ready").glob("*.yaml"))


def load_config(
    config_file: str | os.PathLike[str] | None = None,
    opts: Sequence[Any] = (),
    *,
    model: str | os.PathLike[str] | None = None,
    add_keys: Iterable[Callable[[CfgNode], None]] = (),
) -> CfgNode:
    """A full config from a file or a model's name, then `opts` as KEY, VALUE pairs.

    Args:
        config_file: YAML, or a LazyConfig (.py), which is run.
        opts: for a LazyConfig also its own keys, which are in lower case.
        model: a ready model, a folder that `learn` wrote, a name in Detectron2's model zoo, or a
            Hugging Face model as `hf://owner/name[@revision]` or as a folder. Each comes with its
            trained weights.
        add_keys: the `add_*_config` functions of other projects whose keys the file has.
    """
    if (config_file is None) == (model is None):
        raise InputError("Give either a config file or the name of a model.")
    model = None if model is None else os.fspath(model)
    name, overrides = str(model or config_file), as_pairs(_without_assignments(opts))
    cfg = get_cfg()
    add_evidence_config(cfg)
    for add in add_keys:
        add(cfg)
    if name.endswith(".py"):
        override(cfg, _lazy_keys(name, overrides))
    elif model and model not in ready_models() and is_model_folder(name):
        settings = model_folder_keys(name)
        try:
            override(cfg, settings)
        except InputError as error:
            raise InputError(f"The model {name}: {error} Does it need an --import?") from None
    elif model and model not in ready_models() and names_hugging_face_model(name):
        override(cfg, hugging_face_keys(name))
    else:
        _merge_file(cfg, *_locate(name, model))
    # A YAML file, as from `tune`, goes with a LazyConfig's model only if the user names both.
    if str(lazy := overrides.get(_ARCHITECTURE)).endswith(".py"):
        overrides[_ARCHITECTURE] = _lazy_keys(str(lazy), overrides)[_ARCHITECTURE]
    override(cfg, overrides)
    return cfg


def _without_assignments(opts: Sequence[Any]) -> list[Any]:
    """With each `key=value`, as a LazyConfig's overrides are written, as a KEY and a VALUE."""
    words: list[Any] = []
    for word in opts:
        is_assignment = len(words) % 2 == 0 and re.match(r"[a-z][\w.]*=", str(word))
        words += word.split("=", 1) if is_assignment else [word]
    return words


def _lazy_keys(path: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """`read_lazy_config`, with the file's own keys taken out of `overrides`."""
    values = {key: overrides.pop(key) for key in [*overrides] if key[:1].islower()}
    parsed = {key: _literal(v) if isinstance(v, str) else v for key, v in values.items()}
    return read_lazy_config(path, parsed)


def _merge_file(cfg: CfgNode, config_file: str, zoo_weights: str | None) -> None:
    values = _Reader.load_yaml_with_base(config_file)
    try:
        # Check the version first, or a later version's keys would be reported as typos.
        if isinstance(ours := values.get("EVIDENCE"), dict):
            check_format_version(ours.get("FORMAT_VERSION", CONFIG_VERSION), CONFIG_VERSION, "It")
        _merge(cfg, values)
    except InputError as error:
        raise InputError(f"{config_file}: {error}") from None
    cfg.MODEL.WEIGHTS = zoo_weights or cfg.MODEL.WEIGHTS


def _locate(name: str, model: str | None) -> tuple[str, str | None]:
    if model in ready_models():
        return f"ev://configs/ready/{model}.yaml", None
    if (model or not os.path.exists(name)) and (found := find_in_zoo(name)):
        return found
    if model is not None and os.path.isdir(model):
        raise InputError(
            f"The folder {model} holds no model. If `ev-detectron learn` was stopped, run it again."
        )
    if model is not None:
        raise InputError(
            f"Unknown model '{model}'.{suggestion(model, [*ready_models(), *zoo_names()])} The "
            f"ready models are {', '.join(ready_models())}. One on Hugging Face is hf://OWNER/NAME."
        )
    return name, None


def as_pairs(opts: Sequence[Any]) -> dict[str, Any]:
    """Turn a flat list of KEY, VALUE overrides into a dict."""
    if len(opts) % 2:
        raise InputError(f"Config overrides come in KEY VALUE pairs: {' '.join(map(str, opts))}")
    return dict(zip(opts[::2], opts[1::2], strict=True))


def override(cfg: CfgNode, values: Mapping[str, Any]) -> None:
    """Set dotted keys. Unlike yacs, take an int for a float, and new keys where allowed."""
    for key, value in values.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        _merge(cfg, value)


def with_conditioning_settings(cfg: CfgNode, settings: Mapping[str, Any]) -> CfgNode:
    """Copy `cfg` with these conditioning keys set. Other keys cannot change a built model."""
    for key in settings:
        if not key.startswith(_CONDITIONING_KEYS):
            raise InputError(
                f"{key} is not a conditioning setting: {', '.join(_CONDITIONING_KEYS)}"
            )
    return overridden(cfg, settings)


def overridden(cfg: CfgNode, settings: Mapping[str, Any]) -> CfgNode:
    """A copy of `cfg` with those dotted keys set."""
    cfg = cfg.clone()
    cfg.defrost()
    override(cfg, settings)
    return cfg


class _Reader(CfgNode):
    @classmethod
    def load_yaml_with_base(cls, filename: str, allow_unsafe: bool = False) -> dict[str, Any]:
        # fvcore takes `_BASE_: ev://...` for a relative path, and puts a folder in front of it.
        filename = filename[max(filename.rfind("ev://"), 0) :]
        if not PathManager.isfile(filename):
            raise InputError(f"The config file {filename} does not exist.")
        try:
            return {**super().load_yaml_with_base(filename, allow_unsafe=False)}
        except (yaml.YAMLError, UnicodeDecodeError, AssertionError) as error:
            raise InputError(f"{filename} is not a plain YAML config: {error}") from None
        except (TypeError, AttributeError):
            raise InputError(f"{filename} does not hold config keys.") from None
        except RecursionError:
            raise InputError(f"{filename} is its own _BASE_.") from None

    @classmethod
    def _open_cfg(cls, filename: str) -> Any:
        # As bytes, so that YAML picks the encoding.
        with PathManager.open(filename, "rb") as file:
            return io.BytesIO(without_size_expressions(file.read()))


def _merge(node: CfgNode, values: Mapping[str, Any], prefix: str = "") -> None:
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, str) and value.lstrip().startswith("{"):
            # A group of keys, typed on the command line.
            value = value if isinstance(node.get(name), str) else _literal(value)
        if name not in node:
            if not node.is_new_allowed():
                raise InputError(f"Unknown config key {key}.{suggestion(str(name), node)}")
            node[name] = CfgNode(new_allowed=True) if isinstance(value, dict) else None
        if isinstance(node[name], CfgNode):
            if not isinstance(value, dict | None):
                raise InputError(f"{key} is a group of keys, and cannot be set to {value!r}.")
            _merge(node[name], value or {}, f"{key}.")
        else:
            node[name] = _converted(value, None if node.is_new_allowed() else node[name], key)


def _converted(value: Any, default: Any, key: str) -> Any:
    if isinstance(default, str) and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        value = _literal(value)
    if default is None or type(value) is type(default):
        return value
    if isinstance(default, float) and type(value) is int:
        return float(value)
    if isinstance(default, list | tuple) and isinstance(value, list | tuple):
        return type(default)(value)
    if isinstance(default, list | tuple) and isinstance(value, str):
        # `("name")` without its comma, or a bare name.
        return type(default)([value])
    raise InputError(f"{key} must be a {type(default).__name__} like {default!r}, not {value!r}.")


def _literal(text: str) -> Any:
    """Python's spelling, as Detectron2 takes it, or else YAML's: `[caption, tags]`, `true`."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        try:
            return yaml.safe_load(text)
        except yaml.YAMLError:
            return text
