"""Carries out the service flags, as each module is compiled and as each scope ends."""

import functools
import itertools
import json
import os
import sys
import time
from typing import Any

from xlaflags import files
from xlaflags.boundary import hlo
from xlaflags.boundary.compiler import Compilation
from xlaflags.diagnostics import executions, graph, job_profiles, profiling
from xlaflags.diagnostics.profile import Profile
from xlaflags.errors import FlagWarning, warn
from xlaflags.hlo import capture
from xlaflags.hlo.module import with_device_counts
from xlaflags.options import DebugOptions, values
from xlaflags.options.relations import unmet_needs
from xlaflags.options.settle import settle_all
from xlaflags.registry import installed

_MODULE_FILTERS = ("xla_dump_hlo_module_re", "xla_log_hlo_text", "xla_generate_hlo_graph")
_NAMES_KEPT = 8
_settled: set[tuple[str, str]] = set()
"""The filters that have matched a module, and the things already said."""
_passed_over: dict[str, None] = {}
"""The latest modules that a filter did not match."""
_numbers = itertools.count()


def compiling(compilation: Compilation, options: DebugOptions) -> None:
    name = compilation.name
    for finding in unmet_needs(options.settings):
        if installed().flags[str(finding.flag)].is_diagnostic and _is_news(
            "needs", str(finding.flag)
        ):
            warn(
                FlagWarning(
                    finding.message,
                    flag=finding.flag,
                    origin=finding.origin,
                    suggestion=finding.suggestion,
                )
            )
    dumps, logs, draws = (_matches(options, flag, name) for flag in _MODULE_FILTERS)
    by_xla = any(s.value and s.flag.is_diagnostic and not s.flag.service for s in options.settings)
    text_to, computations_to = options.xla_dump_hlo_text_to, options.xla_dump_computations_to
    executions_to = options.xla_dump_executions_to
    # The persistent cache's key leaves out dump flags and source lines.
    if (
        (by_xla and (dumps or not options.xla_dump_hlo_module_re))
        or draws
        or options.xla_hlo_profile
    ):
        compilation.cacheable = False

    build = compilation.options.executable_build_options
    counts = build.num_replicas or 1, build.num_partitions or 1
    serialized = functools.cache(lambda: hlo.from_stablehlo(compilation.stablehlo))
    if logs or text_to:
        text = with_device_counts(hlo.to_text(serialized()), *counts)
        if logs:
            _say(text)
        if text_to:
            files.write(f"{_new_stem(text_to, name)}.before_optimizations.txt", text)
    if computations_to or executions_to:
        module = installed().protos["HloModuleProto"].FromString(serialized())
        capture.attach(module, capture.Recorded(options | _compiler_options(compilation), *counts))
        if computations_to:
            whole = installed().protos["HloProto"](hlo_module=module).SerializeToString()
            files.write(f"{_new_stem(computations_to, name)}.computation.hlo.pb", whole)
        if executions_to:
            recorder = executions.Recorder(module, _new_stem(executions_to, name), options)
            compilation.when_compiled.append(lambda executable: recorder)
    if draws:
        compilation.when_compiled.append(lambda executable: _draw(executable, name, options))
    if options.xla_hlo_profile:
        _report_profiles(at_least=job_profiles.MAX_PENDING)
        # Innermost, so that the time of other watchers is not in the profile.
        compilation.when_compiled.insert(
            0, lambda executable: job_profiles.Watcher(executable, name, options)
        )


def finished(options: DebugOptions) -> None:
    if options.xla_hlo_profile:
        _report_profiles()
    for flag in _MODULE_FILTERS:
        if (pattern := getattr(options, flag)) and _is_news(flag, pattern):
            seen = (
                f"The modules included {', '.join(_passed_over)}."
                if _passed_over
                else "None was compiled."
            )
            message = f"--{flag}={pattern} matched no module, so nothing was written. {seen}"
            warn(FlagWarning(message, flag=flag, value=pattern, origin=options.origin(flag)))


def show_profile(profile: Profile) -> None:
    _say(f"{profile}\n")


def save_profile(profile: Profile, options: DebugOptions) -> None:
    if folder := options.xla_hlo_profile_to:
        stem = _new_stem(folder, profile.module)
        files.write(f"{stem}.profile.json", json.dumps(profile.to_dict(), indent=1))
        profile.write_trace(f"{stem}.trace.json")


def _report_profiles(at_least: int = 0) -> None:
    for profile, options in job_profiles.take(at_least):
        show_profile(profile)
        save_profile(profile, options)


def _draw(executable: Any, name: str, options: DebugOptions) -> None:
    index = profiling.optimized_index(executable)
    addresses = graph.addresses(index, executable) if options.xla_hlo_graph_addresses else None
    path = f"{_new_stem(options.xla_hlo_graph_path, name)}.dot"
    files.write(
        path,
        graph.to_dot(index, layouts=options.xla_hlo_graph_layout, addresses=addresses, limit=None),
    )
    _say(f"xlaflags: the graph of {name} is in {path}")


def _compiler_options(compilation: Compilation) -> DebugOptions:
    """What `jax.jit(compiler_options=...)` set."""
    overrides = compilation.options.env_option_overrides
    given = {name: getattr(entry, entry.WhichOneof("value")) for name, entry in overrides.items()}
    return DebugOptions.of(settle_all(given, "compiler_options", installed()).settings)


def _matches(options: DebugOptions, flag: str, name: str) -> bool:
    if not (pattern := getattr(options, flag)):
        return False
    if values.regex(pattern).search(name):
        _settled.add((flag, pattern))
        return True
    _passed_over[name] = None
    if len(_passed_over) > _NAMES_KEPT:
        _passed_over.pop(next(iter(_passed_over)), None)
    return False


def _is_news(*topic: str) -> bool:
    known = topic in _settled
    _settled.add((topic[0], topic[1]))
    return not known


def _new_stem(folder: str, name: str) -> str:
    """A start for file names that no other process or earlier job has used in this folder."""
    return os.path.join(folder, f"{_job_id()}.module_{next(_numbers):04}.{files.safe_name(name)}")


@functools.cache
def _job_id() -> str:
    return f"{int(time.time())}{os.getpid():07}"


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
