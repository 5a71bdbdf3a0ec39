"""XLA's protobuf messages, built from the descriptors that jaxlib embeds."""

import binascii
import functools
from collections.abc import Callable
from typing import Any
lazy from array import array

lazy from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from xlaflags import cache
from xlaflags.errors import Error
from xlaflags.library import Jaxlib

Message = Any
"""The classes are made at run time, so type checkers cannot know their fields."""
MAX_MESSAGE_BYTES = 2**31 - 1


class Protos:
    """A private pool, which cannot clash with TensorFlow's copies. Each message is an attribute."""

    def __init__(self, descriptors: Callable[[], bytes]) -> None:
        self._descriptors = descriptors

    @functools.cached_property
    def _pool(self) -> Any:
        pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(self._descriptors()).file:
            pool.AddSerializedFile(file.SerializeToString())
        # Two threads may get here at once, and the messages of two pools do not fit together.
        return vars(self).setdefault("_pool", pool)

    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():
            raise AttributeError(name)
        found = message_factory.GetMessageClass(self._pool.FindMessageTypeByName(f"xla.{name}"))
        return vars(self).setdefault(name, found)

    def enum(self, name: str) -> Any:
        return self._pool.FindEnumTypeByName(f"xla.{name}")

    def debug_options(self, compile_options: bytes) -> Message:
        """The DebugOptions inside a serialized CompileOptionsProto."""
        message = self.CompileOptionsProto.FromString(compile_options)
        return message.executable_build_options.debug_options


def descriptors_of(jaxlib: Jaxlib) -> bytes:
    wanted = "xla/xla.proto", "xla/service/hlo.proto"
    try:
        return jaxlib.descriptors((*wanted, "xla/pjrt/proto/compile_options.proto"))
    except Error:  # The flag history is learnt from releases in which it had another place.
        return jaxlib.descriptors((*wanted, "xla/pjrt/compile_options.proto"))


def _installed_descriptors() -> bytes:
    jaxlib = Jaxlib.installed()
    encoded = cache.remembered(
        f"protos-{jaxlib.version}-{jaxlib.build}.json",
        lambda: binascii.b2a_base64(descriptors_of(jaxlib)).decode(),
    )
    return binascii.a2b_base64(encoded)


xla = Protos(_installed_descriptors)
"""The messages of the installed jaxlib, as in `xla.HloProto`."""


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def get_field(message: Message, name: str) -> Any:
    """A field as plain data: enums by name, lists as lists, maps as dicts."""
    field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if is_map(field):
        return dict(sorted(value.items()))
    items = list(value) if field.is_repeated else [value]
    if field.enum_type:
        items = [field.enum_type.values_by_number[item].name for item in items]
    elif field.type == field.TYPE_FLOAT:
        items = [_shortest_float32(item) for item in items]
    return items if field.is_repeated else items[0]


def set_field(message: Message, name: str, value: Any) -> None:
    field = message.DESCRIPTOR.fields_by_name[name]
    if not field.is_repeated:
        setattr(message, name, value)
        return
    message.ClearField(name)
    if is_map(field):
        getattr(message, name).update(value)
    else:
        getattr(message, name).extend(value)


def changed_fields(before: Message, after: Message) -> list[str]:
    """The fields that differ in value or in presence."""
    old, new = ({f.name: v for f, v in m.ListFields()} for m in (before, after))
    return [name for name in old | new if old.get(name) != new.get(name)]


def _shortest_float32(value: float) -> float:
    short = float(f"{value:.6g}")
    return short if array("f", [short])[0] == value else value
