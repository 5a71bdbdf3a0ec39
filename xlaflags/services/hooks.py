"""Carries out the service flags, as each module is compiled and as each scope ends."""

import atexit
import functools
import itertools
import json
import sys
import textwrap
from collections import defaultdict

from xlaflags import files, units
from xlaflags.boundary import hlo
from xlaflags.boundary.compiler import Compilation
from xlaflags.boundary.executable import Executable
from xlaflags.errors import FlagWarning, warn
from xlaflags.hlo import capture
from xlaflags.hlo.index import Index
from xlaflags.hlo.module import with_device_counts
from xlaflags.options import DebugOptions, values
from xlaflags.options.relations import unmet_needs
from xlaflags.options.settle import settle_all
from xlaflags.profiles import profiling
from xlaflags.profiles.profile import Profile, trace
from xlaflags.protos import xla
from xlaflags.registry import installed
from xlaflags.services import executions, job_profiles
from xlaflags.services.watch import entry, exchange
from xlaflags.views import graph

_MODULE_FILTERS = ("xla_dump_hlo_module_re", "xla_log_hlo_text", "xla_generate_hlo_graph")
_NAMES_KEPT = 8
_ALWAYS_SHOWN = 5
_settled: set[tuple[str, str]] = set()
"""The filters that have matched a module, and the things already said."""
_passed_over: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
"""The latest modules that each filter did not match."""
_numbers = itertools.count()


def compiling(compilation: Compilation, options: DebugOptions) -> None:
    name, stem = compilation.name, _new_stem(compilation.name)
    _warn_of_unmet_needs(options)
    dumps, logs, draws = (_matches(options, flag, name) for flag in _MODULE_FILTERS)
    by_xla = any(s.value and s.flag.is_diagnostic and not s.flag.service for s in options.settings)
    text_to, computations_to = options.xla_dump_hlo_text_to, options.xla_dump_computations_to
    is_chosen = dumps or not options.xla_dump_hlo_module_re
    executions_to = options.xla_dump_executions_to if compilation.can_execute and is_chosen else ""
    if for_job := entry.recording_in(executions_to):
        executions_to = executions_to if for_job.wants_module() else ""
    profiles = options.xla_hlo_profile and compilation.can_execute
    if not compilation.can_execute:
        _warn_of_no_executions(name, options)
    # The persistent cache's key leaves out dump flags and source lines.
    if (by_xla and is_chosen) or draws or profiles:
        compilation.cacheable = False

    build = compilation.options.executable_build_options
    counts = build.num_replicas or 1, build.num_partitions or 1
    serialized = functools.cache(lambda: hlo.from_stablehlo(compilation.stablehlo))
    if logs or text_to:
        text = with_device_counts(hlo.to_text(serialized()), *counts)
        if logs:
            _say(text)
        if text_to:
            _write(text_to, f"{stem}.before_optimizations.txt", text)
    if computations_to or executions_to:
        module = xla.HloModuleProto.FromString(serialized())
        used = options | _compiler_options(compilation)
        source = hlo.bytecode_if_plain(compilation.stablehlo)
        capture.attach(module, capture.Recorded(used, *counts, source))
        if computations_to:
            whole = xla.HloProto(hlo_module=module).SerializeToString()
            _write(computations_to, f"{stem}.computation.hlo.pb", whole)
        if executions_to:
            recorder = executions.Recorder(
                module, executions_to, stem, options, exchange.note_unrecorded
            )
            watcher = for_job.choosing_calls(compilation, recorder) if for_job else recorder
            compilation.when_compiled.append(lambda executable: watcher)
    if draws:
        compilation.when_compiled.append(lambda executable: _draw(executable, name, stem, options))
    if profiles:
        _report_profiles(at_least=job_profiles.MAX_PENDING)
        # Innermost, so that the time of other watchers is not in the profile.
        compilation.when_compiled.insert(
            0, lambda executable: job_profiles.Watcher(executable, name, options)
        )


def finished(options: DebugOptions) -> None:
    if options.xla_hlo_profile:
        _report_profiles()
    if options.xla_dump_executions_to:
        executions.caps_named.clear()
    for flag in _MODULE_FILTERS:
        if (pattern := getattr(options, flag)) and _is_news(flag, pattern):
            names = ", ".join(_passed_over.pop((flag, pattern), ()))
            seen = f"The modules included {names}." if names else "None was compiled."
            message = f"--{flag}={pattern} matched no module, so nothing was written. {seen}"
            warn(FlagWarning(message, flag=flag, value=pattern, origin=options.origin(flag)))


def show_profile(profile: Profile) -> None:
    _say(f"{profile}\n")


def save_profile(profile: Profile, options: DebugOptions) -> None:
    if folder := options.xla_hlo_profile_to:
        stem = _new_stem(profile.module)
        _write(folder, f"{stem}.profile.json", json.dumps(profile.to_dict(), indent=1))
        _write(folder, f"{stem}.trace.json", trace([profile]))


def _warn_of_unmet_needs(options: DebugOptions) -> None:
    for finding in unmet_needs(options.settings):
        flag, needed = str(finding.flag), finding.suggestion
        if installed().flags[flag].is_diagnostic and _is_news("needs", flag):
            warn(FlagWarning(finding.message, flag=flag, origin=finding.origin, suggestion=needed))


def _warn_of_no_executions(name: str, options: DebugOptions) -> None:
    for flag in ("xla_hlo_profile", "xla_dump_executions_to"):
        if getattr(options, flag) and _is_news("compiled only", flag):
            message = (
                f"--{flag} passes over {name}, and any other module that is compiled for devices "
                "that are not here. --xla_dump_computations_to keeps such modules."
            )
            warn(FlagWarning(message, flag=flag, origin=options.origin(flag)))


@atexit.register  # For a scope that an exception ended, such as Ctrl-C.
def _report_profiles(at_least: int = 1) -> None:
    everything = job_profiles.take(at_least)
    taken = [pair for pair in everything if pair[0].sampled_runs]
    total = sum(profile.seconds_of_all_runs for profile, _ in taken)
    folded = []
    for rank, (profile, options) in enumerate(taken):
        # Around a library's entry point, a hundred eager operations would bury the real work.
        if rank < _ALWAYS_SHOWN or profile.seconds_of_all_runs >= total / 100:
            show_profile(profile)
        else:
            folded.append(profile.seconds_of_all_runs)
        save_profile(profile, options)
    if folded:
        _say(
            f"{len(folded)} more modules took under 1% each, and {units.seconds(sum(folded))} in all. "
            "--xla_hlo_profile_to=DIR keeps every profile."
        )
    if missed := [profile.module for profile, _ in everything if not profile.sampled_runs]:
        names = textwrap.shorten(", ".join(missed), 200, placeholder=" ...")
        warn(FlagWarning(f"not profiled: {names}; {profiling.BUSY}", flag="xla_hlo_profile"))


def _draw(executable: Executable, name: str, stem: str, options: DebugOptions) -> None:
    index = Index(executable.optimized_module())
    addresses = None
    if options.xla_hlo_graph_addresses:
        addresses = graph.buffer_addresses(index, executable.buffer_assignment())
        if not addresses:
            message = "XLA does not tell the addresses on this platform, so the graphs have none."
            warn(FlagWarning(message, flag="xla_hlo_graph_addresses"))
    dot = graph.to_dot(index, layouts=options.xla_hlo_graph_layout, addresses=addresses, limit=None)
    if path := _write(options.xla_hlo_graph_path, f"{stem}.dot", dot):
        _say(f"xlaflags: the graph of {name} is in {path}")


def _write(folder: str, name: str, content: str | bytes) -> str | None:
    """The path, if it was written. A disk that fills up must not end the job that is being watched."""
    path = executions.own_path(folder, name)
    try:
        files.write(path, content)
    except files.WriteError as problem:
        exchange.note_unwritten(problem)
        warn(FlagWarning(f"a dump is missing: {problem}"))
        return None
    return path


def _compiler_options(compilation: Compilation) -> DebugOptions:
    """What `jax.jit(compiler_options=...)` set."""
    overrides = compilation.options.env_option_overrides
    given = {name: getattr(value, value.WhichOneof("value")) for name, value in overrides.items()}
    settings, _ = settle_all(given, "compiler_options", installed())
    return DebugOptions.of(settings)


def _matches(options: DebugOptions, flag: str, name: str) -> bool:
    if not (pattern := getattr(options, flag)):
        return False
    if values.regex(pattern).search(name):
        _settled.add((flag, pattern))
        return True
    names = _passed_over[flag, pattern]
    names[name] = None
    if len(names) > _NAMES_KEPT:
        names.pop(next(iter(names)), None)
    return False


def _is_news(kind: str, subject: str) -> bool:
    known = (kind, subject) in _settled
    _settled.add((kind, subject))
    return not known


def _new_stem(name: str) -> str:
    return f"module_{next(_numbers):04}.{files.safe_name(name)}"


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
