"""Process-wide settings that must be applied before torch is imported."""

import os
import sys


def block_triton_import() -> None:
    """Make `import triton` raise `ImportError`, so that torch runs as if it were not installed.

    torch-geometric imports `torch._dynamo`, which imports triton if torch's CUDA build installed
    it. cclh compiles no kernels, so that only slows startup. It also adds to standard error: after
    `gc.freeze()`, the final garbage collection cannot free triton's nanobind objects, and nanobind
    reports them as leaks at exit.

    Does nothing if torch is already imported, because it may have registered triton kernels.
    """
    if "torch" not in sys.modules:
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]


def limit_inference_threads() -> None:
    """Make torch use one thread, unless the environment sets `OMP_NUM_THREADS`.

    The tensors are too small to gain from threads, which are slow to synchronize on a busy host.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")
