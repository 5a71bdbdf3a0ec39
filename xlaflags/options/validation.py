"""Validates a flag's value given as a Python object, with pydantic."""

import functools
import os
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, StrictBool, StrictInt, StrictStr, TypeAdapter, ValidationError

from xlaflags.options import values
from xlaflags.options.setting import Change
from xlaflags.options.values import BadValue
from xlaflags.registry import Flag, Registry


def _not_a_boolean(value: object) -> object:
    if type(value).__name__ in ("bool", "bool_", "bytes"):
        raise ValueError("not a number")
    return value


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _in_stable_order(value: object) -> object:
    return sorted(value, key=str) if isinstance(value, set | frozenset) else value


_Text = Annotated[StrictStr, BeforeValidator(_path_as_text)]
_Texts = Annotated[list[_Text], BeforeValidator(_in_stable_order)]
_TYPES: dict[str, Any] = {
    "bool": bool,
    "int": Annotated[int, BeforeValidator(_not_a_boolean)],
    "float": Annotated[float, BeforeValidator(_not_a_boolean)],
    "string": _Text,
    "enum": StrictStr,
    "list": _Texts,
    "enum_list": _Texts,
    "map": Mapping[StrictStr, StrictStr | StrictBool | StrictInt | float],
    "custom": StrictBool | _Texts,
}


@functools.cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_TYPES[kind])


def validate(flag: Flag, given: object, registry: Registry) -> Any:
    """The flag's value for anything but a string, which is read as XLA would read it."""
    if flag.is_foreign and isinstance(given, bool | int | float):
        return _as_text(given)
    try:
        value = _adapter(flag.kind).validate_python(given)
    except ValidationError:
        raise BadValue(values.expectation(flag._replace(picky=False))) from None
    if flag.kind == "map":
        pairs = sorted((key, _as_text(item)) for key, item in value.items())
        values.read(flag._replace(kind="string"), "".join(map("".join, pairs)), registry)
        return Change(tuple(pairs), clear=not pairs)
    if not isinstance(value, list):
        return values.read(flag, _as_text(value), registry)
    if not value:
        return Change(clear=True)
    if flag.kind == "enum_list":
        return values.read_loosely(flag, ",".join(value), registry)
    changes = [values.read(flag, item, registry) for item in value]
    items = tuple(item for change in changes for item in change.add)
    return Change(items, clear=changes[0].clear)


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
