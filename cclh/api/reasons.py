"""The reasons of conditions and Events. Their values are public API."""

from enum import StrEnum


class ConditionReason(StrEnum):
    """The reason of a condition, of an Event, or of an error that is reported as either.

    Conditions also use the values of `SourceState`, of a campaign attempt's phase and of a
    promotion decision. `errors` and `utils` cannot import `api`, so they repeat four values.
    """

    # Any kind
    FAILED = "Failed"
    INTERNAL_ERROR = "InternalError"
    INVALID_INPUT = "InvalidInput"
    NAMESPACE_CONFLICT = "NamespaceConflict"
    QUEUED = "Queued"
    SECRET_MISSING = "SecretMissing"
    STORED = "Stored"
    SUSPENDED = "Suspended"

    # Backends
    BACKEND_UNAVAILABLE = "BackendUnavailable"
    CLUSTER_UNAVAILABLE = "ClusterUnavailable"
    FORBIDDEN = "Forbidden"
    KUBERNETES_UNAVAILABLE = "KubernetesUnavailable"
    PROMETHEUS_NOT_CONFIGURED = "PrometheusNotConfigured"
    PROMETHEUS_UNAVAILABLE = "PrometheusUnavailable"
    REPLACED = "Replaced"
    STORAGE_UNAVAILABLE = "StorageUnavailable"

    # Collection
    EMPTY_NAMESPACE = "EmptyNamespace"
    ONSET_IN_FUTURE = "OnsetInFuture"
    TOO_MANY_PODS = "TooManyPods"
    TOO_MANY_SERIES = "TooManySeries"
    WINDOW_TOO_LONG = "WindowTooLong"

    # RCAIncident
    DIAGNOSED = "Diagnosed"
    DIAGNOSING = "Diagnosing"
    FIRING = "Firing"
    INTERRUPTED = "Interrupted"
    LABELLED = "Labelled"
    MODEL_NOT_FOUND = "ModelNotFound"
    NAMESPACE_NOT_ALLOWED = "NamespaceNotAllowed"
    NOTIFICATION_FAILED = "NotificationFailed"
    NOTIFIED = "Notified"
    RESOLVED = "Resolved"
    SNAPSHOT_GONE = "SnapshotGone"
    STATUS_TOO_LARGE = "StatusTooLarge"
    UNKNOWN_CULPRIT = "UnknownCulprit"

    # RCAMonitor
    ALARM_ENDED = "AlarmEnded"
    ALARM_RAISED = "AlarmRaised"
    LEARNING = "Learning"
    NO_METRICS = "NoMetrics"
    QUIET = "Quiet"
    WATCHING = "Watching"

    # RCACampaign
    ABORTED = "Aborted"
    BASELINE = "Baseline"
    CHAOS_MESH_MISSING = "ChaosMeshMissing"
    COMPLETED = "Completed"
    DISABLED = "Disabled"
    DRY_RUN = "DryRun"
    FAULT_REFUSED = "FaultRefused"
    INCOMPLETE_SNAPSHOT = "IncompleteSnapshot"
    INJECTING = "Injecting"
    NO_DURABLE_STORAGE = "NoDurableStorage"
    NO_EFFECT = "NoEffect"
    NO_TARGETS = "NoTargets"
    NOT_CALM = "NotCalm"
    NOT_OPTED_IN = "NotOptedIn"
    NOT_RECOVERED = "NotRecovered"
    SET_ASIDE = "SetAside"
    TOO_MANY_CASES = "TooManyCases"
    WAITING = "Waiting"

    # RCAModel
    BETTER = "Better"
    COMPARING = "Comparing"
    DATASET_NOT_FOUND = "DatasetNotFound"
    FORCED = "Forced"
    INVALID_MODEL = "InvalidModel"
    JOB_FAILED = "JobFailed"
    MODEL_GONE = "ModelGone"
    MODEL_NOT_READY = "ModelNotReady"
    MORE_FALSE_ALARMS = "MoreFalseAlarms"
    NOTHING_TO_LEARN = "NothingToLearn"
    NOT_BETTER = "NotBetter"
    ON_STANDBY = "OnStandby"
    REGRESSED = "Regressed"
    SERVING = "Serving"
    STARTING = "Starting"
    TIMED_OUT = "TimedOut"
    TOO_FEW_CASES = "TooFewCases"
    TRAINED = "Trained"
    TRAINING = "Training"
    UPLOADED = "Uploaded"
    WAITING_FOR_CAMPAIGN = "WaitingForCampaign"
    WAITING_FOR_UPLOAD = "WaitingForUpload"
    WITHHELD = "Withheld"
    WRONG_PRESET = "WrongPreset"
