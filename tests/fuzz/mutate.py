"""Change one value of a JSON text, and keep it JSON.

The decoders are C, where atheris sees no branches, so byte mutations alone seldom get past them.
"""

import json
from random import Random

# As text, because no encoder would write some of them.
_VALUES = [
    *("null", "true", "[]", "{}", '""', "0", "-1", "-0", "-0.0", "1.0", "1e999", "1e-999", "NaN"),
    *(str(sign * 2**bits + d) for bits in (31, 53, 63, 64) for d in (-1, 0) for sign in (1, -1)),
    *("9" * digits for digits in (400, 4300, 4301)),
    *(r'"\u0000"', r'"\ud800"', r'{"\udc00":1}', '{"a":1,"a":2}', '"open"', '"close"', '"seal"'),
    *('"0001-01-01T00:00:00+23:59"', '"9999-12-31T23:59:59.9999999-23:59"'),
    *('"1969-12-31T23:59:59Z"', '"2026-01-01T00:00:00"', f'"{"0" * 32}"', f'"{"F" * 64}"'),
]
_PIECES = ["a", "0", " ", "é", "\U0001f600", "\u0301\u0316", "\u0f73", "\ufdfa"]
_HOLE = "<the value to replace>"


def mutate_json(text: bytes, random: Random) -> bytes:
    """Raises `ValueError` or `RecursionError` if `text` cannot be read."""
    root = [json.loads(text)]
    places = list(_places(root))
    parent, key = random.choice(places)
    other, other_key = random.choice(places)
    value, size = json.dumps(parent[key]), int(2 ** random.uniform(0, 15))
    match random.randrange(10):
        case 0 if parent is not root:
            del parent[key]
            return json.dumps(root[0]).encode()
        case 1:
            value = json.dumps(other[other_key])
        case 2:  # These three grow the input, to show costs that grow faster.
            value = "[" * size + value + "]" * size
        case 3:
            value = f'"{random.choice(_PIECES) * random.choice([size, 15_000])}"'
        case 4 if isinstance(parent, list) and parent is not root:
            value = ",".join([value] * (2 + size // len(value)))
        case _:
            value = random.choice(_VALUES)
    parent[key] = _HOLE
    return json.dumps(root[0]).replace(f'"{_HOLE}"', value, 1).encode()


def _places(root):
    containers = [root]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            yield container, key
            if isinstance(container[key], dict | list):
                containers.append(container[key])
