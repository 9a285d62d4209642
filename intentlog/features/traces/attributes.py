"""Read structured values from a span's attributes, which hold them as JSON text or flattened."""

import json
from typing import Any

from intentlog.features.traces.model import Attributes

_DEPTH_MAX = 16


def first(attributes: Attributes, *names: str) -> Any:
    return next((attributes[n] for n in names if attributes.get(n) not in (None, "")), None)


def text(attributes: Attributes, *names: str) -> str | None:
    return None if (value := first(attributes, *names)) is None else str(value)


def count(attributes: Attributes, *names: str) -> int | None:
    digits = (text(attributes, *names) or "").removesuffix(".0")
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 16 else None


def from_json(value: Any) -> Any:
    """Return text that is not JSON as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def with_prefix(attributes: Attributes, prefix: str) -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}


def unflatten(attributes: Attributes, prefix: str) -> list[Any]:
    """Rebuild the list that was flattened to `PREFIX.0.name`, `PREFIX.1.name` and so on."""
    tree: dict[str, Any] = {}
    for path, value in with_prefix(attributes, f"{prefix}.").items():
        *parents, name = path.split(".", _DEPTH_MAX)
        node = tree
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[name] = value
    listed = _with_lists({key: value for key, value in tree.items() if key.isdigit()})
    return listed if isinstance(listed, list) else []


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdigit() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _with_lists(value) for key, value in node.items()}
