import shutil

import requests

from tests.support.console import serve_directory, wait_for_text


def test_list_follows_directory_and_reports_invalid_snapshots(copy_example, monkeypatch):
    monkeypatch.setattr("cclh.console.sources.directory._SCAN_INTERVAL_SECONDS", 0)
    invalid = copy_example("out-of-memory", "invalid")
    (invalid / "snapshot.json").write_text("{")
    with serve_directory(invalid.parent) as url:
        wait_for_text(url, "Invalid JSON")
        nested = copy_example("out-of-memory", "team #1/50% down?")
        path = "team%20%231/50%25%20down%3F"
        assert f"incidents/{path}" in wait_for_text(url, "OOMKilled")
        assert requests.post(f"{url}confirm/{path}", {"culprit": "api"}).ok
        assert (nested.parent / "labels.csv").read_text() == "case,culprit,fault\n50% down?,api,\n"

        shutil.rmtree(invalid)
        wait_for_text(url, "Invalid JSON", is_present=False)
        for missing_path in ("incidents/invalid", "incidents/..%2Fsnapshots", "monitors"):
            assert requests.get(url + missing_path).status_code == 404


def test_correction_clears_cause_of_previous_culprit(copy_example):
    snapshot = copy_example("out-of-memory")
    labels_path = snapshot.parent / "labels.csv"
    labels_path.write_text("case,culprit,cause,owner\nout-of-memory,api,OOMKilled,ana\n")
    with serve_directory(snapshot) as url:
        wait_for_text(url, ">confirmed<")
        wait_for_text(url, "OOMKilled")
        requests.post(f"{url}confirm/out-of-memory", {"culprit": "api"})
        assert labels_path.read_text().endswith("api,OOMKilled,ana\n")
        requests.post(f"{url}confirm/out-of-memory", {"culprit": "nginx"})
        assert labels_path.read_text().endswith("nginx,,ana\n")
