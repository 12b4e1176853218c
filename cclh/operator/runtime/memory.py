"""Configures the allocators and the garbage collector, so that freed memory is released.

glibc and polars' jemalloc give threads separate arenas, several per core of the node, and each
arena retains free pages. The GIL leaves little concurrent allocation that would need them.
"""

import ctypes
import gc
import os
import platform

_GC_THRESHOLD = 100_000  # a guess: allocations between garbage collections
_M_ARENA_MAX = -8  # from glibc's malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def limit_allocator_arenas() -> None:
    """Use one arena per allocator and small thread caches, unless the environment configures it.

    Call this before polars is imported and before any thread starts.
    """
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,tcache_max:1024")
    if _GLIBC and "MALLOC_ARENA_MAX" not in os.environ:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def configure_garbage_collector() -> None:
    """Exempt all existing objects from garbage collection, and make collections less frequent.

    Otherwise, parsing a large response triggers repeated collections that traverse it and all of
    torch's objects.
    """
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)


def release_free_memory() -> None:
    """Collect reference cycles, and return the free pages of glibc's heap to the system."""
    gc.collect()  # an idle process allocates too little to trigger it
    if _GLIBC:
        _GLIBC.malloc_trim(0)
