"""An incident's page, the parts of it that load separately, and its actions."""

import re

import markupsafe
from aiohttp import web

from cclh.api.incident import ConfirmedCause
from cclh.console.pages.site import PageRequest, Site
from cclh.console.sources.records import IncidentRecord
from cclh.console.workspaces import Workspace
from cclh.errors import CclhError, InputError
from cclh.reports import rendering
from cclh.reports.sections import plots

_REPORT_FORMATS: dict[str, tuple[rendering.Format, str]] = {
    "html": ("html", "text/html"),
    "md": ("markdown", "text/markdown"),
}


def show_incident(site: Site, request: PageRequest) -> web.Response:
    """Show the diagnosis at once. The sections that need the snapshot follow, unless cached."""
    record = site.source.get_incident(request.path_parameters["id"])
    sections = None if request.is_refresh else site.store.sections.get_if_computed(record.version)
    try:
        if sections:
            site.source.check_snapshot_access(record)
    except CclhError:  # the separate request shows the error
        sections = None
    return site.render_page(
        "incident.html.j2",
        incident=record,
        diagnosis=record.diagnosis,
        sections=sections and markupsafe.Markup(sections),
    )


def show_sections(site: Site, request: PageRequest) -> web.Response:
    record = _authorize_snapshot(site, request)
    sections = site.store.render_sections(record.version, lambda: _get_workspace(site, record))
    return web.Response(text=sections, content_type="text/html")


def show_entity(site: Site, request: PageRequest) -> web.Response:
    """Show the signals of the entity `name`, and why it was or was not blamed."""
    record = _authorize_snapshot(site, request)
    workspace = _get_workspace(site, record)
    explainer, context = site.store.get_explainer(record.version, workspace), workspace.context
    entity = explainer.explain_entity(request.get_parameter("name"))
    local_diagnosis, diagnosis = explainer.diagnosis, workspace.diagnosis
    return site.render_page(
        "entity.html.j2",
        incident=record,
        entity=entity,
        context=context,
        snapshot=context.snapshot,
        plots=plots.build_entity_plots(context, entity),
        members=context.pods_by_node.get(entity.name) or context.expand_workload(entity.name)[1:],
        local_diagnosis=local_diagnosis,
        is_reproduced=[item.name for item in local_diagnosis.get_culprits()]
        == [item.name for item in diagnosis.get_culprits()],
    )


def download_report(site: Site, request: PageRequest) -> web.Response:
    suffix = request.get_parameter("format") or "html"
    if suffix not in _REPORT_FORMATS:
        raise InputError(f"format must be one of {', '.join(_REPORT_FORMATS)}")
    report_format, content_type = _REPORT_FORMATS[suffix]
    record = _authorize_snapshot(site, request)
    workspace = _get_workspace(site, record)
    signals = workspace.explainer.analysis.signals if workspace.explainer else None
    title = f"namespace {record.namespace}" if record.is_temporary else record.id
    report = rendering.render_report(
        workspace.snapshot, workspace.diagnosis, report_format, title, signals
    )
    file_name = re.sub(r"[^A-Za-z0-9._-]+", "-", record.name)
    headers = {"Content-Disposition": f'attachment; filename="{file_name}.{suffix}"'}
    return web.Response(text=report, content_type=content_type, headers=headers)


def rerun_incident(site: Site, request: PageRequest) -> web.Response:
    record = site.source.get_incident(request.path_parameters["id"])
    site.source.rerun_incident(record)
    return site.redirect_to_incident(record.id)


def confirm_cause(site: Site, request: PageRequest) -> web.Response:
    cause = ConfirmedCause(
        culprit=request.get_parameter("culprit"),
        failure_type=request.get_parameter("failure_type") or None,
    )
    return _store_cause(site, request, cause)


def withdraw_cause(site: Site, request: PageRequest) -> web.Response:
    return _store_cause(site, request, None)


def replay_run(site: Site, request: PageRequest) -> web.Response:
    """Diagnose the snapshot of the run whose time is the parameter `time`."""
    cluster = site.require_cluster()
    record = cluster.get_incident(request.path_parameters["id"])
    for run in record.runs:
        if run.snapshot_key and run.time.isoformat() == request.get_parameter("time"):
            return site.redirect_to_incident(cluster.replay_run(record, run.snapshot_key))
    raise InputError(f"incident {record.name} has no stored snapshot of that run")


def save_incident(site: Site, request: PageRequest) -> web.Response:
    cluster = site.require_cluster()
    record = cluster.get_incident(request.path_parameters["id"])
    return site.redirect_to_incident(cluster.save_incident(record))


def diagnose_namespace(site: Site, request: PageRequest) -> web.Response:
    incident_id = site.require_cluster().diagnose_namespace(
        request.get_parameter("namespace"),
        request.get_parameter("onset") or None,
        request.get_parameter("selector") or None,
    )
    return site.redirect_to_incident(incident_id)


def _store_cause(site: Site, request: PageRequest, cause: ConfirmedCause | None) -> web.Response:
    record = site.source.get_incident(request.path_parameters["id"])
    if not (record.diagnosis and record.label_destination):
        raise InputError(f"{record.name} has no stored diagnosis to confirm")
    site.source.confirm_cause(record, cause)
    return site.redirect_to_incident(record.id)


def _authorize_snapshot(site: Site, request: PageRequest) -> IncidentRecord:
    """Return the requested incident, if it is diagnosed and the user may read its snapshot."""
    record = site.source.get_incident(request.path_parameters["id"])
    if record.diagnosis is None:
        raise InputError(f"{record.name} has no diagnosis yet")
    site.source.check_snapshot_access(record)
    return record


def _get_workspace(site: Site, record: IncidentRecord) -> Workspace:
    return site.store.workspaces.get_or_compute(
        record.version, lambda: site.source.load_workspace(record)
    )
