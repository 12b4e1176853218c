"""`cclh diagnose`: prints the diagnosis of saved snapshots or of a live namespace."""

from pathlib import Path
from typing import Annotated

import typer

from cclh.cli import cluster_options, common
from cclh.errors import InputError


@cluster_options.add_connection_options
def diagnose_snapshots(
    snapshots: Annotated[
        list[Path] | None, typer.Argument(metavar="[SNAPSHOT]...", help="Snapshot directories.")
    ] = None,
    model: common.ModelFile = None,
    error_catalog: common.ErrorCatalogFile = None,
    output: common.Output = common.OutputFormat.TEXT,
    symptom: common.Symptom = None,
    namespace: cluster_options.Namespace = None,
    all_namespaces: cluster_options.AllNamespaces = False,
    onset: cluster_options.Onset = None,
    end: cluster_options.End = None,
    selector: cluster_options.Selector = None,
    *,
    create_options: cluster_options.OptionsFactory,
) -> None:
    """Find the root cause in saved snapshots or in a live namespace.

    Without snapshot directories, it reads the cluster.
    """
    if bool(snapshots) + (namespace is not None) + all_namespaces > 1:
        raise InputError("give either snapshot directories, --namespace or --all-namespaces")
    if all_namespaces and symptom:
        raise InputError("--symptom names a workload of one namespace, so it needs --namespace")
    if snapshots and (onset or end or selector):
        raise InputError(
            "--onset, --end and --selector go with --namespace; "
            "a saved snapshot has its times in snapshot.json"
        )
    given_symptom = common.parse_symptom(symptom)

    from cclh.cli import model_loading
    from cclh.diagnosis.error_messages.catalog import load_catalog
    from cclh.reports import terminal
    from cclh.snapshot.masking import attach_symptom
    from cclh.snapshot.serialization import read_snapshot

    catalog = load_catalog(error_catalog)
    if not snapshots:
        from cclh.collectors.live.collection import collect_live_snapshot

        options = create_options()
        if all_namespaces:
            from cclh.cli.all_namespaces import diagnose_all_namespaces

            diagnose_all_namespaces(
                options, model, catalog, output, onset=onset, end=end, selector=selector
            )
            return
        namespace = options.resolve_namespace(namespace)
        live_snapshot = collect_live_snapshot(
            options,
            namespace,
            onset=onset,
            end=end,
            selector=selector,
            report_origin=cluster_options.print_note,
            report_warning=cluster_options.print_warning,
        )
        titles, snapshot_iterator = [f"namespace {namespace}"], iter([live_snapshot])
    else:
        titles = list(map(str, snapshots))
        snapshot_iterator = map(read_snapshot, snapshots)
    loaded_model, analyses = model_loading.load_model_and_analyze(
        model, (attach_symptom(snapshot, given_symptom) for snapshot in snapshot_iterator)
    )

    from cclh.diagnosis import engine

    for title, analysis in zip(titles, analyses, strict=True):
        diagnosis = engine.diagnose_analysis(analysis, loaded_model, catalog)
        if output is common.OutputFormat.JSON:
            print(diagnosis.model_dump_json(ensure_ascii=True), flush=True)
        else:
            terminal.print_diagnosis(diagnosis, title, analysis.signals.snapshot.sources)
