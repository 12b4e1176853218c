from cclh.diagnosis.error_messages.catalog import extend_catalog
from tests.support.helm_chart import get_operator_config, render_chart, requires_helm, run_helm

pytestmark = requires_helm


def test_the_operator_receives_the_charts_catalog_entries():
    entry = {"reason": "RateLimited", "patterns": [r"ledger: \d+ calls"]}
    config = get_operator_config(render_chart(errorCatalog={"errors": [entry]}))
    (match,) = extend_catalog(config.error_catalog, "errorCatalog").match_texts(["ledger: 9 calls"])
    assert match.entry.reason == "RateLimited"


def test_helm_rejects_an_unknown_reason():
    values = {"errorCatalog": {"errors": [{"reason": "Slow", "patterns": ["a"]}]}}
    process = run_helm("template cclh", values)
    assert process.returncode
    assert "reason" in process.stderr
