"""Keeps the snapshots of recently opened incidents in memory, with what is derived from them.

The caches check no permission: a caller must do that before every lookup.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from cclh.api.diagnosis import Diagnosis
from cclh.console import rendering
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.reports.context import ReportContext
from cclh.snapshot.masking import mask_snapshot
from cclh.snapshot.tables import Snapshot
from cclh.utils.lru_cache import LruCache

if TYPE_CHECKING:
    from cclh.diagnosis.entities.explainer import EntityExplainer
    from cclh.diagnosis.error_messages.catalog import ErrorCatalog
    from cclh.model.predictor import Model

# Guesses. A workspace of 1,000 pods takes hundreds of megabytes, and its HTML about 100 KB.
_MAX_WORKSPACES = 3
_MAX_RENDERED_SECTIONS = 200


@dataclass
class Workspace:
    """A snapshot with the diagnosis that is shown for it."""

    snapshot: Snapshot
    diagnosis: Diagnosis
    explainer: EntityExplainer | None = None  # absent until it is needed, if the operator diagnosed

    @cached_property
    def context(self) -> ReportContext:
        signals = self.explainer.analysis.signals if self.explainer else None
        return ReportContext(self.snapshot, self.diagnosis, signals)


class WorkspaceStore:
    """Creates and caches workspaces. `load_model` is called once, when it is first needed."""

    def __init__(
        self, load_model: Callable[[], Model], catalog: ErrorCatalog | None = None
    ) -> None:
        self._load_model, self._catalog = load_model, catalog
        self._models: LruCache[Model] = LruCache(1)
        self._explainers: LruCache[EntityExplainer] = LruCache(1)
        self.workspaces: LruCache[Workspace] = LruCache(_MAX_WORKSPACES)
        self.sections: LruCache[str] = LruCache(_MAX_RENDERED_SECTIONS)

    def get_model(self) -> Model:
        return self._models.get_or_compute("", self._load_model)

    def diagnose_snapshot(self, snapshot: Snapshot) -> Workspace:
        """Mask and diagnose `snapshot`, as `cclh diagnose` does."""
        explainer = self._create_explainer(snapshot)
        return Workspace(explainer.analysis.signals.snapshot, explainer.diagnosis, explainer)

    def get_explainer(self, version: str, workspace: Workspace) -> EntityExplainer:
        if workspace.explainer is None:
            workspace.explainer = self._explainers.get_or_compute(
                version, lambda: self._create_explainer(workspace.snapshot)
            )
        return workspace.explainer

    def render_sections(self, version: str, load_workspace: Callable[[], Workspace]) -> str:
        """Return the HTML of the sections that need the snapshot."""
        return self.sections.get_or_compute(
            version, lambda: rendering.render_sections(load_workspace().context)
        )

    def _create_explainer(self, snapshot: Snapshot) -> EntityExplainer:
        model = self.get_model()
        # This imports torch, which `get_model` has loaded.
        from cclh.diagnosis.entities.explainer import create_explainer

        return create_explainer(analyze_snapshot(mask_snapshot(snapshot)), model, self._catalog)
