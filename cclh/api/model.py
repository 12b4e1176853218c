"""The RCAModel types. An RCAModel holds one model, so its name always means the same weights."""

from datetime import datetime
from enum import StrEnum

import pydantic
from pydantic import Field

from cclh.api import meta
from cclh.api.choices import Preset
from cclh.api.meta import Name, PrinterColumn
from cclh.api.reasons import ConditionReason
from cclh.utils.schema import ApiModel


class TypeScore(ApiModel):
    failure_type: str = Field(description="The simulated failure type.")
    cases: int = Field(description="The number of cases of this type in the suite.")
    correct: int = Field(
        description="The number of cases whose first suspect has the correct workload and type."
    )
    named: int = Field(
        description="The number of cases with the verdict CulpritFound and the correct workload."
    )


class SuiteScores(ApiModel):
    types: list[TypeScore] = Field(description="The scores on each failure type.")
    healthy: int = Field(description="The number of healthy windows in the suite.")
    false_alarms: int = Field(
        description="The number of healthy windows with the verdict CulpritFound."
    )


class ModelScores(ApiModel):
    model: str = Field(description="The model's name and digest.")
    failure_types: list[str] = Field(
        default_factory=list,
        description="The failure types that the model predicts: labeled and inherited ones.",
    )
    hr1: float | None = Field(
        default=None, description="The fraction of faults whose first suspect is the exact culprit."
    )
    named: float | None = Field(
        default=None, description="Like hr1, but a hit also requires the verdict CulpritFound."
    )
    f1: float | None = Field(default=None, description="The weighted F1 of the failure type.")
    false_alarms: float | None = Field(
        default=None, description="The fraction of healthy windows with the verdict CulpritFound."
    )
    simulated: SuiteScores | None = Field(
        default=None, description="The scores on a fixed suite of simulated cases of every type."
    )


class ModelComparison(ApiModel):
    faults: int = Field(description="The number of held-out faults that both models diagnosed.")
    healthy: int = Field(
        description="The number of held-out healthy windows that both models diagnosed."
    )
    new: ModelScores = Field(description="The scores of this model.")
    current: ModelScores = Field(
        description="The scores of the model that served the namespace at the time."
    )


# Condition types.
PROMOTED = "Promoted"
SERVING = "Serving"

_TRAINING_FIELDS = ("preset", "from", "epochs", "seed")
_IMMUTABLE_FIELDS = ("datasets", *_TRAINING_FIELDS, "sha256")
_UNCHANGED_RULE = (
    "(has(self.{0}) ? has(oldSelf.{0}) && self.{0} == oldSelf.{0} : !has(oldSelf.{0}))"
)
_VALIDATION_RULES = meta.build_cel_rules(
    (
        " && ".join(_UNCHANGED_RULE.format(name) for name in _IMMUTABLE_FIELDS),
        "only promotion and suspend can change; create another RCAModel to train again",
    ),
    (
        f"!has(self.sha256) || !({' || '.join(f'has(self.{name})' for name in _TRAINING_FIELDS)})",
        f"sha256 identifies a trained model, so omit {', '.join(_TRAINING_FIELDS)}",
    ),
)


class PromotionPolicy(StrEnum):
    IF_BETTER = "IfBetter"
    ALWAYS = "Always"
    NEVER = "Never"


class ModelSpec(ApiModel):
    """The training data and options. Only promotion and suspend are mutable."""

    model_config = pydantic.ConfigDict(json_schema_extra=_VALIDATION_RULES)

    datasets: list[Name] = Field(
        default_factory=list,
        max_length=64,
        description="Data sets to train and evaluate on. Each is the name of an RCACampaign in "
        "this namespace, incidents, or observed. Default: all labeled cases of the namespace.",
        json_schema_extra={"x-kubernetes-list-type": "set"},
    )
    preset: Preset | None = Field(
        default=None,
        description="Input features and architecture. The paper preset starts from random weights "
        "unless from is set. Default: the preset of the initial model.",
    )
    from_: Name | None = Field(
        default=None,
        alias="from",
        description="The model whose weights training starts from, named as in an RCAIncident's "
        "spec.model. Default: shipped.",
    )
    epochs: int | None = Field(
        default=None,
        ge=1,
        le=1000,
        description="Maximum number of training epochs. Default: derived from the number of cases.",
    )
    seed: int | None = Field(
        default=None, ge=0, le=2**31 - 1, description="Random seed for training. Default: 0."
    )
    sha256: str | None = Field(
        default=None,
        max_length=64,
        pattern=r"^[0-9a-fA-F]{64}$",
        description="SHA-256 checksum of a model file trained elsewhere. If set, the operator "
        "waits for that file to be uploaded instead of training.",
    )
    promotion: PromotionPolicy = Field(
        default=PromotionPolicy.IF_BETTER,
        description="When the model becomes the namespace's default. IfBetter: if it outperforms "
        "the current model on held-out cases. Always: regardless of its scores. Never: not at "
        "all, which also rolls back a promotion. Default: IfBetter.",
    )
    suspend: bool = Field(
        default=False,
        description="If true, the Job is stopped. Training resumes from the last checkpoint when "
        "this is false again. Default: false.",
    )


class TrainingRun(ApiModel):
    is_planned: bool = Field(
        default=False, description="Whether the run's cases and inputs have been selected."
    )
    job: str | None = Field(
        default=None, description="Name of the current Job, in the operator's namespace."
    )
    failures: int = Field(
        default=0, description="Number of consecutive Jobs that failed without a new checkpoint."
    )
    retry_at: datetime | None = Field(
        default=None, description="Earliest start time of the next Job after a failure."
    )


class TrainingProgress(ApiModel):
    cases: int = Field(description="Number of training cases.")
    epoch: int = Field(description="The last epoch that was reported by the Job.")
    epochs: int = Field(description="Maximum number of epochs.")
    resumed_from: int | None = Field(
        default=None, description="Epoch of the checkpoint from which the last Job resumed."
    )


class PromotionStatus(ApiModel):
    promotion: PromotionPolicy = Field(description="The value of spec.promotion that was applied.")
    promoted_at: datetime | None = Field(
        default=None,
        description="Time of the promotion; absent if the model was not promoted. The most "
        "recently promoted model serves the namespace.",
    )


class ModelStatus(meta.ResourceStatus):
    """The model's training progress, scores and promotion."""

    model: str | None = Field(
        default=None, description="The model's identifier, NAME@DIGEST, as shown in incidents."
    )
    run: TrainingRun | None = Field(
        default=None, description="The training or comparison run in progress, if any."
    )
    training: TrainingProgress | None = Field(default=None, description="Training progress.")
    comparison: ModelComparison | None = Field(
        default=None,
        description="Scores of this model and of the current one on the same held-out cases.",
    )
    decision: PromotionStatus | None = Field(
        default=None, description="The result of applying spec.promotion."
    )
    last_rerun: str | None = Field(
        default=None, description="The last handled value of the cclh.dev/rerun annotation."
    )

    @property
    def is_model_file_missing(self) -> bool:
        stalled = self.get_condition(meta.STALLED)
        return stalled is not None and stalled.reason == ConditionReason.MODEL_GONE


def _build_condition_path(condition_type: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{condition_type}")].{field}'


KIND = meta.CustomResourceKind(
    name="RCAModel",
    description="Trains a model on the labeled cases of its namespace, and promotes it if it "
    "outperforms the current model.",
    short_name="rcam",
    spec=ModelSpec,
    status=ModelStatus,
    columns=(
        PrinterColumn("Status", _build_condition_path(meta.READY, "reason")),
        PrinterColumn("Promotion", _build_condition_path(PROMOTED, "reason")),
        PrinterColumn("Serving", _build_condition_path(SERVING, "status")),
        PrinterColumn("HR@1", ".status.comparison.new.hr1", "number"),
        PrinterColumn("Against", ".status.comparison.current.hr1", "number"),
        PrinterColumn("Age", ".metadata.creationTimestamp", "date"),
        PrinterColumn("Model", ".status.model", wide=True),
        PrinterColumn("Message", _build_condition_path(meta.READY, "message"), wide=True),
    ),
)
