"""What xlaflags records beside a module: its flags and its device counts.

A capture is a standard HloProto or HloSnapshot. These facts are one of its module's frontend
attributes, so that the file stands alone and XLA's own tools still read it.
"""

import json
import re
from typing import Any, NamedTuple

from google.protobuf import text_format

from xlaflags import files
from xlaflags.errors import FlagWarning, ModuleError, warn
from xlaflags.options import DebugOptions, export
from xlaflags.options.settle import settle_all
from xlaflags.registry import installed
from xlaflags.registry.protos import Message

_ATTRIBUTE = "xlaflags.capture"
_FORMAT = 1


class Recorded(NamedTuple):
    options: DebugOptions = DebugOptions()
    replicas: int = 1
    partitions: int = 1


def attach(module: Message, recorded: Recorded) -> None:
    facts = {
        "format": _FORMAT,
        "jaxlib": installed().version,
        "flags": replayable(recorded.options).to_dict(),
        "replicas": recorded.replicas,
        "partitions": recorded.partitions,
    }
    module.frontend_attributes.map[_ATTRIBUTE] = json.dumps(facts)


def detach(module: Message, label: str) -> Recorded | None:
    if not (text := module.frontend_attributes.map.pop(_ATTRIBUTE, None)):
        return None
    try:
        facts = json.loads(text)
    except ValueError:
        facts = None
    match facts:
        case {"format": int(version)} if version > _FORMAT:
            raise ModuleError("this capture was written by a newer xlaflags. Upgrade xlaflags.")
        case {"flags": dict(flags), "replicas": int(replicas), "partitions": int(partitions)}:
            return Recorded(as_options(flags, label), replicas, partitions)
    raise ModuleError(f"its {_ATTRIBUTE} attribute is damaged. Capture it again.")


def as_options(flags: dict[str, Any], label: str) -> DebugOptions:
    """Recorded flags, less those that cannot be replayed here."""
    settings, findings = settle_all(flags, label, installed())
    _warn_of_lacking([str(finding.flag) for finding in findings], label)
    return replayable(DebugOptions.of(settings))


def read_debug_options(path: str) -> DebugOptions:
    """XLA's `.debug_options` file: a text proto of what differed from the defaults."""
    text = files.read_text(path, 4 << 20, ModuleError)
    given, lacking = installed().protos["DebugOptions"](), []
    for entry in filter(str.strip, re.split(r"^(?=\w)", text, flags=re.MULTILINE)):
        try:
            text_format.Merge(entry, given)
        except text_format.ParseError:
            lacking.append(re.split(r"\W", entry)[0])
    _warn_of_lacking(lacking, path)
    message = installed().defaults()
    for field, _ in given.ListFields():
        message.ClearField(field.name)
    message.MergeFrom(given)
    return DebugOptions.of(export.settings_between(installed().defaults(), message, path))


def replayable(options: DebugOptions) -> DebugOptions:
    """Less the flags that belong to the machine or the job that made the recording."""
    return options.only(
        lambda flag: (
            not (flag.is_path or flag.is_diagnostic or flag.startup or flag.toolchain)
            and flag.name != "xla_detailed_logging"
            and "cache" not in flag.name
        )
    )


def _warn_of_lacking(names: list[str], origin: str) -> None:
    if names:
        listed = ", ".join(dict.fromkeys(names))
        message = f"jaxlib {installed().version} lacks the recorded {listed}; replaying without."
        warn(FlagWarning(message, flag=names[0], origin=origin))
