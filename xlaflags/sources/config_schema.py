"""The keys of the config file, and what to say of a wrong one."""

import difflib
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from xlaflags.options import Finding
from xlaflags.sources.config import Allocator

Platform = Literal["cpu", "gpu", "tpu"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class MeasuredOn(_Table):
    jaxlib: str
    device: str
    job: str | None = Field(None, description="Tuning this job again replaces the rule.")


class RuleTable(_Table):
    module: str = Field(description="A regex, searched in the module's name.")
    fingerprint: str | None = Field(
        None, pattern="^[0-9a-fA-F]{12}$", description="Only the module with this code and shapes."
    )
    max_elements: int | None = Field(
        None, gt=0, description="Only modules with no loop, whose ops handle this many in all."
    )
    platform: Platform | None = None
    flags: dict[str, Any]
    measured_on: MeasuredOn | None = Field(None, description="Written by `xlaflags tune`.")


class RuntimeTable(_Table):
    """These settings are not DebugOptions. They act before the backend starts."""

    cpu_threads: int | None = Field(None, gt=0, le=4096, description="The size of XLA's pools.")
    cpu_async_dispatch: bool | None = Field(None, description="False: run on the calling thread.")
    allocator: Allocator | None = Field(None, description="Keep freed memory for the next call.")
    gc_threshold: int | None = Field(
        None, gt=0, lt=2**31, description="New Python objects between two garbage collections."
    )
    gpu_preallocate: bool | None = Field(None, description="Take most GPU memory at the start.")
    reuse_executables: bool | None = Field(None, description="Compile the same code only once.")
    quick_exit: bool | None = Field(None, description="Skip idle garbage collections at exit.")


class ConfigFile(_Table):
    """An xlaflags config file, named by XLAFLAGS_CONFIG or --config."""

    verify_hosts: bool = Field(False, description="Stop unless all processes have the same flags.")
    runtime: RuntimeTable = RuntimeTable.model_construct()
    flags: dict[str, Any] = Field({}, description="Flags for every module.")
    platform: dict[Platform, dict[str, Any]] = Field({}, description="Flags for one platform.")
    generator: dict[str, Any] = Field({}, description="Flags for generator computations.")
    rule: list[RuleTable] = Field([], description="Flags for some modules; later rules win.")


def explain(path: str, error: Any) -> Finding:
    location = [part + 1 if isinstance(part, int) else part for part in error["loc"]]
    key = ".".join(str(part) for part in location if part != "[key]")
    message = f"{key}: {error['msg'].lower()}."
    if error["type"] == "extra_forbidden":
        known = [*ConfigFile.model_fields, *RuleTable.model_fields, *get_args(Platform)]
        name, in_runtime = str(location[-1]), location[:-1] == ["runtime"]
        if in_runtime:
            known = list(RuntimeTable.model_fields)
        close = difflib.get_close_matches(name.lower(), known, 1)
        if name.startswith("xla_"):
            advice = "Flags go under [flags], or in a rule's `flags` table."
        elif name in RuntimeTable.model_fields:
            advice = "It goes under [runtime]."
        elif close and close[0] != name:
            advice = f"Did you mean {close[0]}?"
        elif in_runtime:
            advice = f"Its keys are {', '.join(known)}."
        else:
            advice = f"The top-level keys are {', '.join(ConfigFile.model_fields)}."
        message = f"unknown key {key}. {advice}"
    elif location[-1] == "fingerprint":
        message = f"{key} takes twelve hex digits in quotes, as `xlaflags tune` writes them."
    elif key == "rule":
        message = "rule must be a list of tables. Write [[rule]], with two brackets."
    return Finding("unreadable", None, message, "error", origin=path)
