"""The protocol between the operator and a training Job: named artifacts, transferred over HTTP.

The Job therefore needs no shared volume, no bucket credentials and no Kubernetes permissions.
"""

from cclh.api.choices import Preset
from cclh.api.model import ModelComparison
from cclh.snapshot.labels import Label
from cclh.utils.schema import ApiModel

JOB_ROUTE = "/training/{job}"
UPLOAD_ROUTE = "/models/{namespace}/{name}"

# Written by the operator. It also serves `cases/INDEX`, the snapshot of `plan.cases[INDEX]`.
PLAN = "plan"
INITIAL_MODEL = "start"
CURRENT_MODEL = "current"
# Written by the Job. If NEW_MODEL already exists, the Job skips training and only compares it.
CHECKPOINT = "checkpoint"
PROGRESS = "progress"
NEW_MODEL = "new"
RESULT = "result"

# The size limits of a model file and of a JSON artifact are guesses.
MAX_MODEL_BYTES = 64 * 2**20
_MAX_JSON_BYTES = 2**16
MAX_BYTES_BY_ARTIFACT = {
    # Derived: the current weights, the best weights, and the optimizer's two moments.
    CHECKPOINT: 4 * MAX_MODEL_BYTES,
    NEW_MODEL: MAX_MODEL_BYTES,
    PROGRESS: _MAX_JSON_BYTES,
    RESULT: _MAX_JSON_BYTES,
}


class TrainingPlan(ApiModel):
    """The inputs of a run. It is written once, so that all Jobs of the run use the same cases."""

    name: str  # of the RCAModel
    current: str  # the name of the model to compare with
    cases: list[Label]  # `case` is the snapshot's storage key; `split` is "test" if held out
    preset: Preset
    epochs: int | None
    seed: int


class JobFailure(ApiModel):
    """A permanent failure, which a retry in another Job would repeat."""

    reason: str
    message: str


class JobResult(ApiModel):
    outcome: ModelComparison | JobFailure
