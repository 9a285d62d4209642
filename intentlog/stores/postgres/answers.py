"""Run a rule that asks questions, answering each round of them from Postgres."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from intentlog.protocol.asking import Answers, Asking, Question
from intentlog.stores.postgres.database import Connection, Database

T = TypeVar("T")

Source = Database | Connection
Answerer = Callable[[Source, list[Any]], Awaitable[Answers]]  # For many questions of one type.
Answerers = Mapping[type, Answerer]


async def answered(source: Source, answerers: Answerers, asking: Asking[T]) -> T:
    """No question is put to Postgres twice."""
    answers: dict[Question[Any], Any] = {}
    reply: Any = None
    while True:
        try:
            questions = asking.send(reply)
        except StopIteration as end:
            result: T = end.value
            return result
        by_type: defaultdict[type, list[Question[Any]]] = defaultdict(list)
        for question in questions:
            if question not in answers:
                answers[question] = None
                by_type[type(question)].append(question)
        for kind, alike in by_type.items():
            answers.update(await answerers[kind](source, alike))
        reply = answers
