"""The result type of reconcilers, and the error and condition handling that they share."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cclh import errors
from cclh.api.meta import COLLECTED, NamespacedName
from cclh.api.reasons import ConditionReason
from cclh.operator.runtime.status_writer import StatusWriter
from cclh.snapshot.tables import Source, SourceState

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReconcileResult:
    """The result of reconciling one object.

    `requeue_after` is the delay in seconds until the object is reconciled again, even if it does
    not change. None waits for a change.
    """

    requeue_after: float | None = None


def wrap_internal_error(error: Exception, key: NamespacedName) -> errors.CclhError:
    """Return `error` if it is a CclhError; otherwise log it for `key` and return an InternalError.

    The InternalError omits the text of `error`, which is not known to be safe to display.
    """
    if isinstance(error, errors.CclhError):
        return error
    logger.error("%s: internal error", key, exc_info=error)
    message = f"internal error ({type(error).__name__}); see the operator's log"
    return errors.CclhError(message, reason=ConditionReason.INTERNAL_ERROR)


def set_source_conditions(writer: StatusWriter[Any, Any], sources: Iterable[Source]) -> None:
    """Replace the *Collected conditions with a false one for each incomplete source."""
    incomplete_sources = {
        source.name.title() + COLLECTED: source
        for source in sources
        if source.state is not SourceState.COMPLETE
    }
    current_types = {
        item.type for item in writer.status.conditions if item.type.endswith(COLLECTED)
    }
    writer.status.remove_conditions(*(current_types - incomplete_sources.keys()))
    for condition_type, source in incomplete_sources.items():
        writer.set_condition(condition_type, False, source.state, source.message)
