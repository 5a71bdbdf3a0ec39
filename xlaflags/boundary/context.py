"""A per-thread value that is part of the key of each of JAX's in-memory caches.

Making it changes those keys, so the plugin imports this module before anything is compiled.
"""

from typing import Any

import jax
from jax._src import config, core

_context = jax.make_user_context(None)._obj

set_for_thread = _context.set_local
set_for_process = _context.set_global
UNSET = config.config_ext.unset
"""Given to `set_for_thread`, makes the thread follow the process again."""

outside_transformations = core.trace_state_clean


def value() -> Any:
    return _context.value
