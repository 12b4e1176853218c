"""Tests of which run's snapshot is labeled, replayed and served."""

from datetime import timedelta

import pytest
import requests

from cclh.api import incident, meta
from cclh.api.diagnosis import Verdict
from cclh.model.serialization import SHIPPED_MODEL_PATH
from cclh.server import report_endpoints
from tests.support import incident_samples
from tests.support.incident_helpers import make_culprit_diagnosis

NO_ANOMALY = incident_samples.make_diagnosis(Verdict.NO_ANOMALY)


@pytest.fixture
def run_diagnosis(api, start, backends, clock):
    """Create the incident, rerun it or edit its spec; return the new snapshot's key."""
    reconcile = start()

    def run_diagnosis(diagnosis, **spec):
        backends.diagnosis = diagnosis
        clock.advance(60)
        if not api.objects:
            api.create_object("slow")
        elif spec:
            api.edit_object("slow", **spec)
        else:
            api.annotate_object("slow", {incident.RERUN: str(clock())})
        reconcile("slow")
        return api.get_status("slow")["snapshot"]["key"]

    return run_diagnosis


@pytest.fixture
def confirm_culprit(api, start, snapshots):
    """Set spec.confirmed; return the keys of all labeled snapshots."""

    def confirm_culprit(name, **fields):
        api.edit_object("slow", confirmed={"culprit": name, **fields})
        start()("slow")
        return [label.case for label in snapshots.list_cases("shop")]

    return confirm_culprit


@pytest.mark.parametrize("culprit", ["cart", "web"])
@pytest.mark.parametrize("verdict", ["CulpritFound", "Inconclusive", "NoAnomaly"])
def test_label_skips_reruns_after_the_fix(
    api, run_diagnosis, confirm_culprit, snapshots, tmp_path, verdict, culprit
):
    faulty_key = run_diagnosis(incident_samples.make_diagnosis(Verdict(verdict)))
    for _ in range(14):
        run_diagnosis(NO_ANOMALY)
    assert confirm_culprit(culprit) == [faulty_key] == [api.get_status("slow")["label"]["snapshot"]]
    assert len(api.get_status("slow")["history"]) == incident.MAX_HISTORY
    assert len(list(tmp_path.rglob("*.zip"))) == 15
    snapshots.apply_retention(incident_samples.NOON.replace(year=2999))
    assert list(tmp_path.rglob("*.zip")) == [tmp_path / "store" / f"{faulty_key}.zip"]


@pytest.mark.parametrize("confirmed_fields", [{}, {"failureType": "cpu"}])
@pytest.mark.parametrize("first_verdict", ["CulpritFound", "Inconclusive", "NoAnomaly"])
@pytest.mark.parametrize("rerun_verdict", ["CulpritFound", "Inconclusive"])
def test_label_skips_a_rerun_that_finds_the_restart_of_the_fix(
    run_diagnosis, confirm_culprit, clock, first_verdict, rerun_verdict, confirmed_fields
):
    faulty_key = run_diagnosis(incident_samples.make_diagnosis(Verdict(first_verdict)))
    restart = incident_samples.make_diagnosis(Verdict(rerun_verdict))
    restart.onset, restart.suspects[0].failure_type = clock() + timedelta(seconds=30), "pod-kill"
    run_diagnosis(restart)
    assert confirm_culprit("cart", **confirmed_fields) == [faulty_key]


def test_label_prefers_the_confirmed_failure_type_then_the_first_run(
    api, run_diagnosis, confirm_culprit, start
):
    cpu_key = run_diagnosis(incident_samples.make_diagnosis())
    restart = incident_samples.make_diagnosis()
    restart.suspects[0].failure_type = "pod-kill"
    restart_key = run_diagnosis(restart)
    assert confirm_culprit("cart") == [cpu_key]
    api.edit_object("slow", confirmed=None)
    start()("slow")
    assert confirm_culprit("cart", failureType="pod-kill") == [restart_key]


def test_label_follows_the_run_that_names_the_culprit(run_diagnosis, confirm_culprit):
    cart_key = run_diagnosis(make_culprit_diagnosis("cart-1"))
    web_key = run_diagnosis(make_culprit_diagnosis("web-1"))
    assert confirm_culprit("cart") == [cart_key]
    assert confirm_culprit("web") == [web_key]


def test_label_moves_from_a_healthy_window_to_the_corrected_one(
    run_diagnosis, confirm_culprit, snapshots
):
    assert [run_diagnosis(NO_ANOMALY)] == confirm_culprit("cart")
    faulty_key = run_diagnosis(incident_samples.make_diagnosis(), onset="2027-01-02T11:00:00Z")
    assert [label.case for label in snapshots.list_cases("shop")] == [faulty_key]


def test_healthy_snapshot_is_not_labeled_if_the_faulty_one_expired(
    api, run_diagnosis, confirm_culprit, tmp_path
):
    (tmp_path / "store" / f"{run_diagnosis(incident_samples.make_diagnosis())}.zip").unlink()
    run_diagnosis(NO_ANOMALY)
    assert confirm_culprit("cart") == []
    assert api.get_condition("slow", "Labelled")["reason"] == "SnapshotGone"


def test_status_without_history_keeps_its_snapshot_through_a_rerun(
    api, run_diagnosis, confirm_culprit
):
    faulty_key = run_diagnosis(incident_samples.make_diagnosis())
    api.objects["shop", "slow"]["status"].pop("history", None)
    run_diagnosis(NO_ANOMALY)
    assert confirm_culprit("cart") == [faulty_key]


@pytest.mark.parametrize("was_stored", [True, False])
def test_model_change_without_snapshot_keeps_the_diagnosis(
    api, start, backends, tmp_path, was_stored
):
    if not was_stored:
        (tmp_path / "store" / "shop").write_text("not a directory")
    api.create_object("slow")
    start()("slow")
    for path in tmp_path.rglob("*.zip"):
        path.unlink()
    backends.diagnosis = NO_ANOMALY
    api.edit_object("slow", model="tuned")
    reconcile = start(models={"tuned": SHIPPED_MODEL_PATH})
    assert reconcile("slow") is None
    assert api.get_condition("slow", "Stalled")["reason"] == "SnapshotGone"
    assert (api.get_status("slow")["culprit"]["name"], len(backends.requests)) == ("cart-1", 1)
    api.annotate_object("slow", {incident.RERUN: "1"})
    reconcile("slow")
    assert api.get_status("slow")["verdict"] == "NoAnomaly"


def test_link_serves_the_snapshots_in_its_incident_history_only(
    api, run_diagnosis, configure, objects, snapshots, serve
):
    first_key = run_diagnosis(incident_samples.make_diagnosis())
    run_diagnosis(NO_ANOMALY)
    other_key = snapshots.save_snapshot(
        meta.NamespacedName("shop", "other"), incident_samples.make_snapshot()
    )
    base_url = serve(
        report_endpoints.ReportEndpoints(configure().is_watched, objects, snapshots).build_route()
    )
    report_path = api.get_status("slow")["report"]["apiPath"].partition("/proxy")[2]
    url = f"{base_url}{report_path}/snapshot.zip"
    assert requests.get(url, {"key": first_key}, timeout=30).content == snapshots.export_snapshot(
        first_key
    )
    assert requests.get(url, {"key": other_key}, timeout=30).status_code == 404
