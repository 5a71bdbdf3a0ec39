"""Which flags exist, their types and their history. Learnt from jaxlib, without importing it."""

from xlaflags.registry.catalogue import Registry, installed
from xlaflags.registry.flag import Flag

__all__ = ["Flag", "Registry", "installed"]
