"""Record scenarios as a labelled data set, by default all.

usage: lab/lab.sh run .venv/bin/python -m lab.scenarios DIRECTORY [SCENARIO...]
"""

import sys
from pathlib import Path

from lab.cluster import Cluster
from lab.scenarios.catalog import load_scenarios
from lab.scenarios.recording import Recorder


def main(directory: Path, names: list[str]) -> None:
    cluster = Cluster.from_environment()
    if not cluster or not cluster.state:
        sys.exit(__doc__)
    scenarios = load_scenarios()
    if unknown_names := sorted(set(names) - set(scenarios)):
        sys.exit(f"unknown scenarios: {', '.join(unknown_names)}")
    selected = [scenario for name, scenario in scenarios.items() if not names or name in names]
    if failed_names := Recorder(cluster, directory).record_scenarios(selected):
        sys.exit(f"not recorded: {' '.join(failed_names)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)
