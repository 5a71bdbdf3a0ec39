"""Python callbacks that return a result. Their code is not in a dump."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from xlaflags.errors import ModuleError, RunError
from xlaflags.hlo.index import Index
from xlaflags.hlo.replayable import PYTHON_CALLBACK
from xlaflags.protos import Message

NOTE = (
    "Python callbacks in branches, such as error checks, are not in the dump, and fail if reached."
)
REACHED = (
    "the module took a branch that calls back into Python, as a failed error check or a progress "
    "bar does. Give it real inputs, such as those that --xla_dump_executions_to records, set their "
    "--range, or dump a version without the callback."
)
_NUMBER = re.compile(rb"index = (\d{1,5}) : ui64")


def stand_ins(index: Index, answers: Mapping[int, Any]) -> list[Callable[..., Any]]:
    """Each gives its answer, or else fails. Libraries keep their error checks in branches."""
    calls = [op for op in index if PYTHON_CALLBACK.search(op.custom_call_target)]
    if not calls:
        return []
    always = index.reachable(but_for="conditional")
    if any(index.parent[call.id] in always and _number(call) not in answers for call in calls):
        raise ModuleError(
            f"{index.module.name} calls back into Python for a result, and that function is not in "
            "the dump. Pass the function itself to xlaflags.run, or dump a version without the callback."
        )
    numbers = range(max(map(_number, calls)) + 1)
    return [_answering(answers[number]) if number in answers else _reached for number in numbers]


def _number(call: Message) -> int:
    return int(found[1]) if (found := _NUMBER.search(call.SerializeToString())) else 0


def _answering(answer: Any) -> Callable[..., Any]:
    return lambda *arguments: answer


def _reached(*arguments: object) -> NoReturn:
    raise RunError(REACHED)
