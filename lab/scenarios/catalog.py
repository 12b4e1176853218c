"""Loads the scenario tables. Their scripts are Bash, with the functions of functions.sh."""

from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict

DIRECTORY = Path(__file__).parent
_TABLES = ("objects", "calls", "harmless", "nodes")

type RequestEffect = Literal["fail", "slow", "succeed"]


class Expectation(BaseModel):
    """The columns of labels.csv for a fault."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    culprit: str
    alternative_culprit: str | None = None
    cause: str | None = None
    quote: str | None = None


class Scenario(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    detail: str
    # Files of lab/webapp/manifests. The first one has the Ingress.
    components: tuple[str, ...] = ("web",)
    # Runs before the baseline.
    setup: str = ""
    inject: str
    # Exits with 0 once the change has taken effect. It must not use cclh.
    verify: str
    # Undoes what deleting the namespace does not.
    revert: str = ""
    # The effect on requests to the Ingress, which is verified too. Ignored without `expected`.
    requests: RequestEffect = "fail"
    # Whether other namespaces would see the change.
    is_exclusive: bool = False
    # None for a harmless change.
    expected: Expectation | None = None

    @property
    def request_effect(self) -> RequestEffect:
        return self.requests if self.expected else "succeed"


def load_scenarios() -> dict[str, Scenario]:
    """Return all scenarios by name, in the order of the files."""
    return {
        name: Scenario(name=name, **fields)
        for table in _TABLES
        for name, fields in yaml.safe_load((DIRECTORY / f"{table}.yaml").read_text()).items()
    }
