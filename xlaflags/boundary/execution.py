"""Lets watchers see the executions of chosen executables."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax


class Call(NamedTuple):
    arguments: Callable[[], list[jax.Array]]
    """What XLA gets, tokens aside. Donated arrays are gone after `execute`."""
    execute: Callable[[], list[Any]]
    outputs_complete: bool = True
    """False if JAX keeps some of XLA's results for itself."""


Watcher = Callable[[Call], list[Any]]
"""Calls `execute` once, and returns what it returned."""


class _Watchers(list[Watcher]):
    """A list that can be referred to weakly."""


_watchers: weakref.WeakValueDictionary[int, _Watchers] = weakref.WeakValueDictionary()


def plain(value: Any) -> Any:
    """A random key as the integers that XLA sees."""
    is_key = isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(value) if is_key else value


def watch(executable: Any, watchers: Sequence[Watcher]) -> None:
    if watchers:
        _watchers[id(executable)] = held = _Watchers(watchers)
        executable.keep_alive(held)


def watched(executable: Any, call: Call) -> list[Any]:
    """Execute, in sight of the executable's watchers."""

    def through(watcher: Watcher, inner: Call) -> Call:
        return inner._replace(execute=lambda: watcher(inner))

    for watcher in _watchers.get(id(executable), ()):
        call = through(watcher, call)
    return call.execute()


def watchable(build_unsafe_call: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def build(unloaded: Any) -> Any:
        inner = build_unsafe_call(unloaded)
        return _WatchedCall(inner) if id(inner.xla_executable) in _watchers else inner

    return build


class _WatchedCall:
    """JAX's C++ dispatch takes over only from its own class, so each call comes through here."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __call__(self, *given: Any) -> list[Any]:
        inner = self._inner

        def arguments() -> list[jax.Array]:
            kept = [value for index, value in enumerate(given) if index in inner.kept_var_idx]
            return list(inner.in_handler([*kept, *(inner.mut.in_mut if inner.mut else ())]))

        return watched(inner.xla_executable, Call(arguments, lambda: inner(*given), not inner.mut))
