"""`cclh doctor`: checks which data are available for diagnosing a namespace."""

import typer

from cclh.cli import cluster_options
from cclh.utils.text import sanitize_text


@cluster_options.add_connection_options
def check_backends(
    namespace: cluster_options.Namespace = None,
    *,
    create_options: cluster_options.OptionsFactory,
) -> None:
    """Check the backends and permissions for a namespace.

    Prints the impact and the fix of each problem. Exits with status 1 if no diagnosis is possible.
    """
    from cclh.collectors.live import doctor
    from cclh.collectors.live.backends import resolve_backends
    from cclh.collectors.live.collection import build_request

    options = create_options()
    request = build_request(options.resolve_namespace(namespace))
    backends = resolve_backends(options, request, require_cluster=False)
    print(f"{'using':8} {'namespace':16} {', '.join(request.namespaces)}")
    for name, origin in backends.origins.items():
        url = getattr(backends.settings, name).url
        print(sanitize_text(f"{'using':8} {name:16} {url}, from {origin}"))
    findings = doctor.run_checks(request, backends)
    for finding in findings:
        print(sanitize_text(f"{finding.level:8} {finding.subject:16} {finding.message}"))
        if finding.level is not doctor.Level.OK:
            print(f"{'':26}Cost: {finding.impact}")
            print(sanitize_text(f"{'':26}Fix:  {finding.fix}"))
    if any(finding.level is doctor.Level.BROKEN for finding in findings):
        raise typer.Exit(1)
