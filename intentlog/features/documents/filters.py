"""Test a document's fields against a filter: LangGraph's operators, `$and`, `$or` and `$not`."""

import operator
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from typing import Any

from intentlog.protocol.errors import InvalidRequest

_CHARS_MAX = 64

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_EQUALITIES: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$in": lambda value, options: value in options,
    "$nin": lambda value, options: value not in options,
}


def shortened(value: Any) -> Any:
    """Replace each long string with a digest, which is equal to the same strings as it was.

    The result has no NUL, so Postgres can read it as `jsonb`.
    """
    if isinstance(value, dict):
        return {key.replace("\0", "\1\1"): shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(shortened, value))
    if isinstance(value, str) and (len(value) > _CHARS_MAX or "\0" in value):
        return "#" + sha256(value.encode()).hexdigest()  # Longer than any string that is kept.
    return value


def check(where: Mapping[str, Any]) -> None:
    for name, wanted in where.items():
        if name in ("$and", "$or", "$not"):
            parts = [wanted] if name == "$not" else wanted
            if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
                raise InvalidRequest("$and and $or take a list of filters, and $not takes one.")
            for part in parts:
                check(part)
        elif name.startswith("$"):
            raise InvalidRequest("A filter names fields, or joins filters with $and, $or or $not.")
        else:
            _check(wanted)


def _check(wanted: Any) -> None:
    if not _has_operators(wanted):
        inner = wanted.values() if isinstance(wanted, dict) else wanted
        for item in inner if isinstance(wanted, dict | list) else ():
            _check(item)
        return
    for name, operand in wanted.items():
        if name not in _ORDERS and name not in _EQUALITIES:
            raise InvalidRequest(f"A filter's operators are {', '.join(_EQUALITIES | _ORDERS)}.")
        if name in ("$in", "$nin") and not isinstance(operand, list):
            raise InvalidRequest(f"In a filter, {name} takes a list.")
        if name in _ORDERS and not isinstance(operand, str | int | float):
            raise InvalidRequest(f"In a filter, {name} takes a number or a string.")


def matches(fields: Mapping[str, Any], where: Mapping[str, Any]) -> bool:
    """Both are `shortened`. A missing field is None."""
    return all(_holds(fields, name, wanted) for name, wanted in where.items())


def required(where: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Yield simple tests that every match passes: a field, an operator and its operand."""
    for name, wanted in where.items():
        if name == "$and":
            yield from (test for part in wanted for test in required(part))
        elif not name.startswith("$"):
            for how, operand in (wanted if _has_operators(wanted) else {"$eq": wanted}).items():
                options = operand if how == "$in" else [operand]
                if how in ("$eq", "$in") and all(isinstance(option, str) for option in options):
                    yield name, "$in", options
                elif how in ("$eq", *_ORDERS) and type(operand) in (int, float):
                    yield name, how, operand


def _holds(fields: Mapping[str, Any], name: str, wanted: Any) -> bool:
    if name == "$not":
        return not matches(fields, wanted)
    if name in ("$and", "$or"):
        return (all if name == "$and" else any)(matches(fields, part) for part in wanted)
    return _matches(fields.get(name), wanted)


def _matches(value: Any, wanted: Any) -> bool:
    if _has_operators(wanted):
        return all(_applies(name, value, operand) for name, operand in wanted.items())
    if isinstance(wanted, dict):
        return isinstance(value, dict) and matches(value, wanted)
    if isinstance(wanted, list):
        same_size = isinstance(value, list) and len(value) == len(wanted)
        return same_size and all(map(_matches, value, wanted))
    return bool(value == wanted)


def _has_operators(wanted: Any) -> bool:
    return isinstance(wanted, dict) and any(name.startswith("$") for name in wanted)


def _applies(name: str, value: Any, operand: Any) -> bool:
    if name in _EQUALITIES:
        return _EQUALITIES[name](value, operand)
    try:
        return bool(_ORDERS[name](float(value), float(operand)))
    except (TypeError, ValueError, OverflowError):
        texts = isinstance(value, str) and isinstance(operand, str)  # Such as dates.
        return texts and len(value) <= _CHARS_MAX and bool(_ORDERS[name](value, operand))
