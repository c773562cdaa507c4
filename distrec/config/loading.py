"""From YAML, a mapping or a stored model to a checked config, with `key=value` overrides."""

import copy
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import ValidationError

from distrec import storage
from distrec.config.learning import ModelSettings
from distrec.config.schema import Config
from distrec.config.section import Section
from distrec.errors import InputError

ConfigSource = Config | Mapping[str, Any] | storage.PathLike
Settings = TypeVar("Settings", bound=Section)

MAX_PROBLEMS_SHOWN = 20
# With its aliases written out, a config may have this many characters, and this many for each of its own.
_FREE_SIZE, _MAX_GROWTH = 100_000, 50

# A stored config lists every key. So one that lacks these is older than they are, and had these values.
_BEFORE_THE_KEY = {"train.refit": False, "counters.keys": []}


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    settings: dict[str, Any]
    if isinstance(source, Config):
        settings = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        _refuse_growth(source, "The config")
        settings = copy.deepcopy(dict(source))
    else:
        settings = _read(storage.absolute(source))
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"Expected key=value, such as train.epochs=3, but got {override!r}.")
        _set(settings, key, value if len(value) == 1 else _parse(value, key))  # Alone, | and , are not YAML.
    return _validated(Config, settings)


def stored_config(settings: Mapping[str, Any]) -> Config:
    """The config of a stored model or run, which an earlier version may have written."""
    sides = {side: _stored_side(settings[side]) for side in ("user", "item", "context") if side in settings}
    config = Config.model_validate({**settings, **sides})
    unused = Config.keys_with(config.rules.unused_keys)
    return filled(config, {key: value for key, value in _BEFORE_THE_KEY.items() if key not in unused})


def typed_settings(settings: ModelSettings, kind: type[Settings]) -> Settings:
    """The `model` section as the class that a model declares."""
    return _validated(kind, settings.model_dump(exclude_unset=True), "model")


def with_settings(config: Config, values: Mapping[str, Any]) -> Config:
    """The config with other values for some dotted keys."""
    settings = config.model_dump(exclude_unset=True)
    for key, value in values.items():
        _set(settings, key, value)
    return load_config(settings)


def filled(config: Config, defaults: dict[str, Any]) -> Config:
    """The config with these values for the dotted keys that it does not set."""
    settings = config.model_dump(exclude_unset=True)
    for key, value in defaults.items():
        section, name = key.split(".")
        settings.setdefault(section, {}).setdefault(name, value)
    return load_config(settings)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def to_yaml(config: Config) -> str:
    """Every setting of the task. A feature lists only the options that were changed."""
    settings = config.model_dump(exclude=config.unused_keys)
    for side in ("user", "item", "context"):
        for name, feature in getattr(config, side).features.items():
            options = feature.model_dump(exclude_defaults=True)
            settings[side]["features"][name] = options if len(options) > 1 else feature.kind
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to type, so a column called `on` or `007` keeps its name."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Before any merge, which may well bring a key again."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"key {key.value!r} is given twice", key.start_mark)
            seen.add(key.value)
        return node


def _validated(kind: type[Settings], settings: dict[str, Any], *section: str) -> Settings:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problems = [_describe(problem, section) for problem in error.errors()[:MAX_PROBLEMS_SHOWN]]
        if more := error.error_count() - len(problems):
            problems.append(f"And {more:,} more.")
        raise InputError("\n".join(problems)) from None


def _read(path: str) -> dict[str, Any]:
    if not storage.is_file(path):
        raise InputError(f"There is no config file at {path}.")
    settings = _parse(storage.read_bytes(path), path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a config: expected keys such as data, user, item and output.")
    return settings


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        loader = _TextLoader(text)
        node = loader.get_single_node()
        _refuse_growth(node, origin)
        return loader.construct_document(node) if node else None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if "\u00a0".encode() in (text if isinstance(text, bytes) else text.encode(errors="replace")):
            hint += " It has no-break spaces, as text from a web page does. Replace them with plain ones."
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not YAML text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply to be a config.") from None
    except InputError:
        raise
    except (ValueError, LookupError, AttributeError):  # What PyYAML makes of `!!int x` and the like.
        raise InputError(f"{origin}: not valid YAML: a value does not fit its !! tag.") from None


def _refuse_growth(root: Any, origin: str) -> None:
    """Aliases of aliases let a few lines stand for billions of values. `root` is YAML's node or a mapping."""
    sizes: dict[int, int] = {}
    own_size = 0

    def size_of(value: Any) -> int:
        nonlocal own_size
        own_size += 1
        if id(value) not in sizes:
            characters, members = _parts_of(value)
            own_size += characters
            sizes[id(value)] = 1 + characters + sum(map(size_of, members))
        return sizes[id(value)]

    try:
        size = size_of(root)
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply to be a config, or holds itself.") from None
    if size > _FREE_SIZE + _MAX_GROWTH * own_size:
        raise InputError(f"{origin} has aliases that stand for far too many values. Nest fewer of them.")


def _parts_of(value: Any) -> tuple[int, Iterable[Any]]:
    """The number of its own characters, and the values in it."""
    content = value.value if isinstance(value, yaml.Node) else value
    if isinstance(content, Mapping):
        return 0, chain.from_iterable(content.items())
    if isinstance(content, list | tuple):
        return 0, content
    return len(content) if isinstance(content, str) else 0, ()


def _set(settings: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        inner = settings.get(section) or {}
        if not isinstance(inner, dict):
            raise InputError(f"Cannot set {key}: {section} is {inner!r}, which has no keys.")
        # A copy, because a YAML anchor can put one mapping in two places.
        settings[section] = settings = dict(inner)
    settings[last] = value


def _describe(problem: Mapping[str, Any], section: tuple[str, ...]) -> str:
    place = ".".join(map(str, (*section, *problem["loc"]))) or "config"
    if problem["type"] == "missing":
        return f"{place} is required."
    if problem["type"] == "value_error":
        return f"{place}: {problem['ctx']['error']}"
    expected = "expected a section with keys" if problem["type"] == "model_type" else problem["msg"]
    return f"{place}: {expected}, but got {str(problem['input'])[:60]!r}."


def _stored_side(section: Mapping[str, Any]) -> Mapping[str, Any]:
    """A vocabulary holds hashes, so one that was made from text as it came can only find such text."""
    features = {
        name: feature if feature["kind"] in ("number", "vector") else {"normalize": False, **feature}
        for name, feature in section["features"].items()
    }
    return {**section, "features": features}
