"""The names of the HLO passes that XLA really runs."""

import difflib
import glob
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from xlaflags.errors import FlagWarning, warn
from xlaflags.options import DebugOptions
from xlaflags.sources.text import parse


class PassRun(NamedTuple):
    module: str
    name: str
    changed: bool
    is_pipeline: bool


def recording_to(folder: str) -> DebugOptions:
    """Flags under which XLA lists each pass that it runs, and writes little else."""
    flags = "--xla_dump_module_metadata --xla_dump_hlo_module_re= --xla_dump_hlo_pass_re= --xla_dump_hlo_as_text=false"
    return parse([f"--xla_dump_to={folder}", *flags.split()], origin="xlaflags")


def recorded_in(folder: str) -> list[PassRun]:
    runs = []
    for path in sorted(glob.glob("**/*metadata.textproto", root_dir=folder, recursive=True)):
        module = re.sub(r"^.*?module_\d+\.|\.?metadata\.textproto$", "", path)
        text = Path(folder, path).read_text(encoding="utf-8")
        pipelines = set(re.findall(r'pipeline_name: "(.*)"', text))
        for entry in re.findall(r"^pass_metadata \{(.*?)^\}", text, re.MULTILINE | re.DOTALL):
            name = re.search(r'pass_name: "(.*)"', entry)
            if name and name[1] != "pipeline-start":
                runs.append(
                    PassRun(module, name[1], "module_changed: true" in entry, name[1] in pipelines)
                )
        runs += [PassRun(module, pipeline, False, True) for pipeline in sorted(pipelines)]
    return runs


def run_by(compile_under: Callable[[DebugOptions], object]) -> list[PassRun]:
    with tempfile.TemporaryDirectory() as folder:
        compile_under(recording_to(folder))
        return recorded_in(folder)


def warn_of_misspelt(options: DebugOptions, known: set[str]) -> list[str]:
    """XLA takes any pass name in silence. Returns what was said."""
    messages = []
    for flag in ("xla_disable_hlo_passes", "xla_enable_hlo_passes_only"):
        for entry in getattr(options, flag) if options.origin(flag) != "JAX" else ():
            name = re.sub(r".*/|:\d+$", "", entry)  # Newer releases take pipeline/name:occurrence.
            if name and name not in known and not name.startswith("@"):
                close = difflib.get_close_matches(name, sorted(known), 1)
                advice = (
                    f"Did you mean {close[0]}?"
                    if close
                    else "`xlaflags dumps` lists a dump's passes."
                )
                messages.append(
                    f"--{flag} names {name!r}, but XLA runs no such pass here. {advice}"
                )
                warn(
                    FlagWarning(
                        messages[-1],
                        flag=flag,
                        value=name,
                        origin=options.origin(flag),
                        suggestion=next(iter(close), None),
                    )
                )
    return messages
