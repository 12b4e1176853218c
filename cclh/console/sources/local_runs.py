"""Diagnoses snapshots in this process, in the background."""

import itertools
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

from cclh.api.incident import MAX_HISTORY
from cclh.api.meta import get_current_time
from cclh.console.sources.records import IncidentRecord, Run
from cclh.console.workspaces import Workspace, WorkspaceStore
from cclh.errors import CclhError
from cclh.snapshot.tables import Snapshot

logger = logging.getLogger(__name__)
_versions = itertools.count()


class LocalIncident:
    """An incident whose snapshot comes from `load_snapshot`. `record` is replaced as it changes.

    With `keeps_snapshot`, the last snapshot stays in memory, because it cannot be loaded again.
    """

    def __init__(
        self,
        record: IncidentRecord,
        load_snapshot: Callable[[LocalIncident], Snapshot],
        keeps_snapshot: bool = False,
    ) -> None:
        self.record, self.load_snapshot = record, load_snapshot
        self.keeps_snapshot = keeps_snapshot
        self.snapshot: Snapshot | None = None

    def add_step(self, step: str) -> None:
        self.record = replace(self.record, progress=(*self.record.progress, step))

    def add_warning(self, message: str) -> None:
        self.record = replace(self.record, warnings=(*self.record.warnings, message))


class LocalRunner:
    """Diagnoses queued incidents in `worker_count` threads, which end with the process."""

    def __init__(self, store: WorkspaceStore, worker_count: int) -> None:
        self._store = store
        self._queue: OrderedDict[LocalIncident, None] = OrderedDict()
        self._opened: LocalIncident | None = None
        self._condition = threading.Condition()
        self._is_closed = False
        self._workers = [
            threading.Thread(target=self._process_queue, daemon=True) for _ in range(worker_count)
        ]
        for worker in self._workers:
            worker.start()

    def queue_run(self, incident: LocalIncident) -> None:
        """Queue a diagnosis of `incident`, unless one is queued or in progress."""
        with self._condition:
            if not incident.record.progress:
                incident.record = replace(incident.record, progress=("Queued",), warnings=())
                self._queue[incident] = None
                self._condition.notify()

    def prioritize_run(self, incident: LocalIncident) -> None:
        """Move `incident`, which the user has opened, to the front of the queue."""
        with self._condition:
            self._opened = incident
            if incident in self._queue:
                self._queue.move_to_end(incident, last=False)

    def load_workspace(self, incident: LocalIncident) -> Workspace:
        return self._store.diagnose_snapshot(incident.snapshot or incident.load_snapshot(incident))

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _process_queue(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._is_closed)
                if self._is_closed:
                    return
                incident, _ = self._queue.popitem(last=False)
            try:
                self._diagnose_incident(incident)
            except (CclhError, OSError) as error:
                incident.record = replace(incident.record, progress=(), error=str(error))
            except Exception as error:
                if self._is_closed:  # the interpreter starts no threads while it exits
                    return
                logger.exception("the diagnosis of %s failed", incident.record.id)
                message = f"internal error ({type(error).__name__}); see the terminal's output"
                incident.record = replace(incident.record, progress=(), error=message)

    def _diagnose_incident(self, incident: LocalIncident) -> None:
        incident.record = replace(incident.record, progress=("Loading the snapshot",))
        snapshot = incident.load_snapshot(incident)
        incident.add_step("Comparing with the baseline and ranking the suspects")
        workspace, version = self._store.diagnose_snapshot(snapshot), f"local-{next(_versions)}"
        incident.add_step("Drawing the evidence")
        self._store.render_sections(version, lambda: workspace)
        # A backlog of other incidents must not evict the workspace that the user has open.
        if incident is self._opened or not self._queue:
            self._store.workspaces.get_or_compute(version, lambda: workspace)
        if incident.keeps_snapshot:
            incident.snapshot = snapshot
        diagnosis, record = workspace.diagnosis, incident.record
        trigger = "Rerun" if record.runs else "First run"
        run = Run(get_current_time(), trigger, diagnosis.verdict, diagnosis.summary, True)
        earlier_runs = [replace(item, is_current=False) for item in record.runs[1 - MAX_HISTORY :]]
        incident.record = replace(
            record,
            namespace=record.namespace or workspace.snapshot.object_index.namespace or None,
            version=version,
            diagnosis=diagnosis,
            progress=(),
            error=None,
            runs=[*earlier_runs, run],
        )
