"""How a rule reads what it could not name in advance, and still does no I/O.

Such a rule is a generator. It yields questions, and whoever runs it sends back their answers: a
transaction, a plain connection, or a dictionary in a test.
"""

from collections.abc import Generator, Iterable, Mapping
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


class Question(msgspec.Struct, Generic[T], frozen=True, gc=False):
    """Something to look up, whose answer is a `T`, or None if there is no such thing."""


Answers = Mapping[Question[Any], Any]
Asking = Generator[list[Question[Any]], Answers, T]


def ask(question: Question[T]) -> Asking[T | None]:
    answer: T | None = (yield [question]).get(question)
    return answer


def together(askings: Iterable[Asking[T]]) -> Asking[list[T]]:
    """Run several side by side, so that each round of their questions is one round trip."""
    going = list(enumerate(askings))
    results: list[Any] = [None] * len(going)
    answers: Any = None
    while True:
        questions: list[Question[Any]] = []
        waiting = []
        for position, asking in going:
            try:
                questions += asking.send(answers)
                waiting.append((position, asking))
            except StopIteration as end:
                results[position] = end.value
        if not waiting:
            return results
        answers, going = (yield questions), waiting
