"""Flags that name a folder to write to."""

import os

from xlaflags import files
from xlaflags.errors import FlagError
from xlaflags.options import DebugOptions, Setting
from xlaflags.registry import installed

_FOLDER_FLAGS = (
    "xla_dump_to",
    "xla_dump_hlo_text_to",
    "xla_dump_computations_to",
    "xla_dump_executions_to",
    "xla_hlo_graph_path",
    "xla_hlo_profile_to",
)
_SPECIAL = ("", "-", "sponge", "test_undeclared_outputs_dir")  # To XLA, these are not paths.


def _folders(options: DebugOptions) -> list[Setting]:
    settings = [setting for setting in options.settings if setting.flag.name in _FOLDER_FLAGS]
    if options.xla_generate_hlo_graph and "xla_hlo_graph_path" not in options:
        flag = installed().flags["xla_hlo_graph_path"]
        settings.append(Setting(flag, flag.default, options.origin("xla_generate_hlo_graph")))
    return [setting for setting in settings if setting.value.lower() not in _SPECIAL]


def refuse_unwritable(options: DebugOptions) -> None:
    for flag, folder, origin, _ in _folders(options):
        if "://" not in folder and (why := files.why_unwritable(folder)):
            message = f"--{flag.name}: cannot write to {folder}: {why}. Choose another folder."
            raise FlagError(message, flag=flag.name, value=folder, origin=origin)


def for_process(options: DebugOptions, index: int) -> DebugOptions:
    """The same options, writing to this process's own subfolders."""
    moved = (s._replace(value=os.path.join(s.value, f"process_{index}")) for s in _folders(options))
    return options | DebugOptions.of(moved)
