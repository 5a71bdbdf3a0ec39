"""A per-thread value that is part of the key of each of JAX's in-memory caches.

`jax.make_user_context` would add a slot to those keys, and all that was compiled before it would
compile again. So this borrows a slot that is already there: a number that only selects a TPU
compiler's stored profile. JAX reads a Key in that slot as the number.
"""

from typing import Any

from jax._src import config, core

_slot: Any = config.jax_xla_profile_version
number: int = _slot.get_global()
"""What the slot holds in plain JAX."""
_process_key: "Key | None" = None


class Key:
    __slots__ = ("__weakref__",)
    __class__ = int  # type: ignore[assignment]  # For absl, when JAX defines its flags.

    def __str__(self) -> str:
        return str(number)

    def __index__(self) -> int:
        return number

    def __gt__(self, other: int) -> bool:
        return number > other


set_for_thread = _slot.set_local
"""Takes a Key, `number` for none, or UNSET."""
UNSET = config.config_ext.unset
"""Makes the thread follow the process again."""

outside_transformations = core.trace_state_clean


def set_for_process(key: Key | None) -> None:
    global _process_key
    _process_key = key
    _slot.set_global(key or number)


def value() -> Any:
    """The Key in effect, if any."""
    held = _slot.value
    return held if isinstance(held, Key) else None


def _number_was_set(new: int) -> None:
    global number
    number = new
    set_for_process(_process_key)


_slot._update_global_hook = _number_was_set
