"""Tests that modules do not import large libraries that they do not need."""

import re
import subprocess
import sys
from pathlib import Path

import cclh


def test_crd_generation_and_report_endpoints_do_not_import_torch():
    script = (
        "import sys, cclh.api.crd_generation, cclh.server.report_endpoints; "
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_operator_defers_the_libraries_of_optional_features():
    script = "import sys, cclh.operator.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"grpc", "jinja2", "networkx", "pandas", "torch_geometric"}.isdisjoint(modules)


def test_inference_and_training_do_not_import_torch_geometric():
    package = Path(cclh.__file__).parent
    importers = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if re.search(r"^(from|import) (torch_geometric|cclh\.model\.gat)", path.read_text(), re.M)
    }
    assert importers == {"model/gat.py", "pubsub/model/network.py"}
