"""Reading and writing YAML: plain data only, within limits, and without YAML 1.1's surprises."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from charset_normalizer import from_bytes

from clrl.common.errors import ConfigError, located
from clrl.common.settings import DOTTED_THOUSANDS, DottedThousands

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000

# Values under these keys are text even when they look like a number or a boolean.
TEXT_KEYS = frozenset({"name", "evaluate_as", "description"})

_NULLS = ("", "~", "null", "Null", "NULL", "None")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?\d[\d_]{0,40}")
_FLOAT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?")
_INFINITY = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)")
_HINTS = {"'\\t'": "YAML needs spaces, not tabs", "'`'": "remove Markdown's ``` lines"}
# No entry starts with a zero, so `50 000` is one number, where `128 128` may be two.
_SPACED_ENTRIES = re.compile(r"\d+(\s+[1-9]\d*)+")
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


class _Composer(yaml.BaseLoader):
    """Builds the node graph, and stops at the limits before the parser's recursion or time runs out."""

    depth = 0
    count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.count += 1
        _check_limits(self.depth, self.count)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        # The scanner looks ahead in quadratic time over open brackets.
        _check_limits(self.flow_level, 0)
        super().fetch_flow_collection_start(token_class)


def _check_limits(depth: int, count: int, characters: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise ConfigError(f"nested more than {MAX_DEPTH} levels deep")
    if count > MAX_VALUES:
        raise ConfigError(f"holds more than {MAX_VALUES:,} values, counting each use of an alias")
    if characters > MAX_BYTES:
        raise ConfigError(f"holds more than {MAX_BYTES:,} characters, counting each use of an alias")


def check_size(data: object) -> None:
    """Refuse plain data that is past a file's limits. It stops there, however much the data repeats itself."""
    waiting, count, characters = [(data, 1)], 0, 0
    while waiting:
        value, depth = waiting.pop()
        count += 1
        characters += len(value) if isinstance(value, str) else 0
        _check_limits(depth, count, characters)
        inner = [*value, *value.values()] if isinstance(value, Mapping) else value
        if isinstance(inner, list | tuple):
            waiting += [(each, depth + 1) for each in inner]


def texts_in(data: object) -> Iterator[str]:
    """Every text among the values of plain data."""
    if isinstance(data, str):
        yield data
    for value in data.values() if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else ():
        yield from texts_in(value)


def _scalar(text: str) -> Any:
    if text in _NULLS:
        return None
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if DOTTED_THOUSANDS.fullmatch(text):
        return DottedThousands(text)
    if _FLOAT.fullmatch(text):
        return float(text.replace("_", ""))
    return float(text.replace(".", "")) if _INFINITY.fullmatch(text) else text


def _pairs(node: yaml.MappingNode) -> list[tuple[yaml.Node, yaml.Node]]:
    """A mapping's pairs, with `{steps: 50,000}` mended: inside braces YAML splits it at the comma."""
    pairs: list[tuple[yaml.Node, yaml.Node]] = []
    for key, value in node.value:
        before = pairs[-1][1] if pairs else None
        if (
            isinstance(before, yaml.ScalarNode)
            and value.value == ""
            and re.fullmatch(r"\d+", str(key.value))
            and key.start_mark.index == before.end_mark.index + 1
        ):
            whole = yaml.ScalarNode(before.tag, f"{before.value},{key.value}", before.start_mark, key.end_mark)
            pairs[-1] = (pairs[-1][0], whole)
        else:
            pairs.append((key, value))
    return pairs


def _check_entries(node: yaml.SequenceNode) -> None:
    """Inside brackets, a space or a comma between digits may part two entries or the digits of one."""
    plain = [item for item in node.value if isinstance(item, yaml.ScalarNode) and not item.style]
    doubtful = [item.value for item in plain if _SPACED_ENTRIES.fullmatch(item.value)] + [
        f"{left.value},{right.value}"
        for left, right in pairwise(plain)
        if left.value[-1:].isdigit()
        and re.match(r"0\d\d", right.value)
        and right.start_mark.index == left.end_mark.index + 1
    ]
    if doubtful:
        raise ConfigError(
            f"line {node.start_mark.line + 1}: [{doubtful[0]:.80}] is ambiguous. Put a comma and a space between "
            "entries, and neither inside a number"
        )


class _Builder:
    """Turns nodes into plain data. Aliases become copies, so an override changes only one place."""

    def __init__(self) -> None:
        self.count = self.characters = 0

    def build(self, node: yaml.Node, depth: int = 1, key: str = "") -> Any:
        """`key` is the one that the node stands under."""
        self.count += 1
        self.characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        _check_limits(depth, self.count, self.characters)
        if not _PLAIN_TAG.fullmatch(node.tag):
            raise ConfigError(f"line {node.start_mark.line + 1}: the tag {node.tag!r} is not allowed")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth, key)
        if isinstance(node, yaml.SequenceNode):
            if node.flow_style:
                _check_entries(node)
            return [self.build(item, depth + 1, key if key == "methods" else "") for item in node.value]
        if getattr(node, "style", None) or (key in TEXT_KEYS and node.value not in ("", "~", "null")):
            return node.value
        return _scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int, section: str) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in _pairs(node):
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise ConfigError(f"line {line}: a key must be plain text")
            self.characters += len(key)
            if key in own:
                raise ConfigError(f"line {line}: duplicate key {key!r}")
            # A method's bare name turns it on, where a null that is written out may mean either.
            is_bare_name = section == "methods" and value_node.value == ""
            value = {} if is_bare_name else self.build(value_node, depth + 1, key)
            if key != "<<":
                own[key] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise ConfigError(f"line {line}: '<<' can only merge 'key: value' pairs")
                inherited = parent | inherited
        return inherited | own


@lru_cache(maxsize=4)
def _nodes(text: str) -> tuple[yaml.Node, ...]:
    """Parsing is slow, and training or resuming reads one config several times. Each reader builds its own data."""
    return tuple(yaml.compose_all(text, Loader=_Composer))


def parse_yaml(text: str, key: str = "") -> Any:
    # Text pasted from a web page or a word processor is indented with no-break spaces.
    text = "\n".join(line.rstrip(" \t") for line in re.split(r"\r\n?|\n", text.replace("\u00a0", " ")))
    try:
        nodes = _nodes(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "".join(f" ({advice})" for mark, advice in _HINTS.items() if mark in str(error.problem))
        raise ConfigError(f"line {line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"not valid YAML: {error}") from None
    documents = [node for node in nodes if node.value != ""]
    if len(documents) > 1:
        raise ConfigError("holds several YAML documents; keep one")
    return _Builder().build(documents[0], key=key) if documents else None


def _decoded(raw: bytes) -> str:
    readings = from_bytes(raw, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    # The likeliest as prose would not do: a few symbols in a task's name can make valid UTF-8 lose to Windows-1252.
    best = min(readings, key=lambda each: ("\0" in str(each), min(2, _ENCODINGS.index(each.encoding))), default=None)
    if best is None:
        raise ConfigError("is not text in UTF-8, UTF-16, UTF-32 or Windows-1252")
    return str(best)


def read_yaml(path: Path) -> dict[str, Any]:
    with located(path):
        try:
            with path.open("rb") as file:
                raw = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"cannot be read: {error.strerror}") from None
        if len(raw) > MAX_BYTES:
            raise ConfigError(f"larger than {MAX_BYTES:,} bytes")
        data = parse_yaml(_decoded(raw))
        if not isinstance(data, dict):
            raise ConfigError("is empty" if data is None else "must hold 'key: value' pairs")
        return data


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    style = None if text.isprintable() and isinstance(_scalar(text), str) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)


def dump_yaml(data: object) -> str:
    """YAML that `parse_yaml` reads back to the same data."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def check_storable(data: object) -> None:
    """Refuse data whose file `read_yaml` would refuse."""
    check_size(data)
    if len(dump_yaml(data).encode()) > MAX_BYTES:
        raise ConfigError(f"larger than {MAX_BYTES:,} bytes")
