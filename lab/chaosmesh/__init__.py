"""A fake Chaos Mesh controller.

The real one needs images and kernel modules that the lab lacks. It injects real faults for objects
of the real CRDs, and writes their status as Chaos Mesh 2.8 does. It has no webhooks, and reports an
unsupported experiment as a failed injection.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from lab.cluster import ROOT, Cluster

CRDS = ROOT.parent / "shared" / "services" / "chaos-mesh-crds"


def install_chaos_crds(cluster: Cluster) -> None:
    cluster.run_kubectl("apply", "--server-side", "--filename", CRDS)
    cluster.run_kubectl("wait", "--for=condition=Established", "--filename", CRDS)


@contextlib.contextmanager
def run_controller(*namespaces: str) -> Iterator[None]:
    """Run the fake controller for `namespaces` in a subprocess until the context exits."""
    command = [sys.executable, "-m", __name__, *namespaces]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as controller:
        try:
            # Wait for startup: `duration` counts from object creation, so a slow start would
            # shorten the fault.
            if not (controller.stdout and controller.stdout.readline()):
                raise RuntimeError("the fake Chaos Mesh controller did not start")
            yield
        finally:
            controller.terminate()
