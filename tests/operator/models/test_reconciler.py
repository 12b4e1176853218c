"""Tests of the promotion, serving and cleanup of RCAModels."""

import shutil

import pytest

from cclh.errors import InputError


def create_trained_model(harness, name, hr1, **spec):
    harness.create_model(name, **spec)
    harness.finish_with_fake_scores(name, hr1)


def test_better_model_is_promoted_in_its_namespace_only(harness):
    create_trained_model(harness, "tuned", 0.9)
    assert harness.get_reason("tuned") == "Trained"
    assert harness.get_reason("tuned", "Promoted") == "Better"
    assert harness.get_condition("tuned", "Serving")["status"] == "True"
    assert harness.get_serving_name() == harness.get_serving_name("default") == "tuned"
    assert (
        harness.get_serving_name("shipped")
        == harness.get_serving_name(namespace="payments")
        == "shipped"
    )
    with pytest.raises(InputError, match="no model named 'tuned'"):
        harness.get_serving_name("tuned", namespace="payments")
    harness.restart_operator()
    assert harness.get_serving_name() == "tuned"


def test_worse_model_serves_only_by_name_until_forced(harness):
    create_trained_model(harness, "worse", 0.4)
    assert harness.get_reason("worse", "Promoted") == "NotBetter"
    assert (harness.get_serving_name(), harness.get_serving_name("worse")) == ("shipped", "worse")
    harness.edit_model("worse", promotion="Always")
    assert (harness.get_serving_name(), harness.get_reason("worse", "Promoted")) == (
        "worse",
        "Forced",
    )


def test_promotion_never_rolls_back_to_previous_model(harness):
    create_trained_model(harness, "first", 0.8)
    create_trained_model(harness, "second", 0.9)
    assert harness.get_status("second")["comparison"]["current"]["model"] == "first@1234"
    assert harness.get_condition("first", "Serving")["status"] == "False"
    harness.api.edit_object("second", "rcamodels", promotion="Never")
    assert harness.get_serving_name() == "first"
    harness.reconcile_model("second")
    assert harness.get_condition("first", "Serving")["status"] == "True"
    harness.edit_model("second", promotion="IfBetter")
    assert harness.get_serving_name() == "second" and not harness.list_active_jobs()


def test_deleting_model_rolls_back_and_deletes_files_but_not_cases(harness, tmp_path):
    cases = set(tmp_path.rglob("*.zip"))
    create_trained_model(harness, "tuned", 0.9)
    assert [path.suffix for path in (tmp_path / "store/shop/models/tuned").iterdir()] == [".model"]
    harness.delete_model("tuned")
    assert harness.get_serving_name() == "shipped"
    assert not list(tmp_path.glob("store/shop/models/tuned/*"))
    assert set(tmp_path.rglob("*.zip")) == cases


def test_restart_removes_jobs_and_files_of_deleted_models(harness, tmp_path):
    for name in ("retained", "finished"):
        create_trained_model(harness, name, 0.9)
    harness.create_model("busy")
    (unrelated_path := tmp_path / "store/shop/models/finished/notes.txt").write_text("unrelated")
    for name in ("finished", "busy"):
        del harness.api.kinds["rcamodels"]["shop", name]
    harness.restart_operator()
    for key in harness.manager.orphan_keys:
        harness.reconcile_model(key.name)
    remaining_paths = set(tmp_path.glob("store/shop/models/*/*"))
    assert [path.parent.name for path in remaining_paths - {unrelated_path}] == [
        "retained"
    ] and unrelated_path in remaining_paths
    assert harness.get_serving_name() == "retained" and not harness.list_active_jobs()


def test_comparison_is_repeated_if_current_model_changed(harness):
    create_trained_model(harness, "first", 0.8)
    harness.create_model("second")
    harness.edit_model("first", promotion="Never")
    harness.finish_with_fake_scores("second", 0.9)
    assert harness.get_serving_name() == "shipped"
    assert harness.connect_as_job("second").get_artifact("new"), (
        "expected a comparison without retraining"
    )
    harness.finish_with_fake_scores("second", 0.4)
    assert harness.get_reason("second", "Promoted") == "NotBetter"


def test_model_serves_during_rerun_and_is_demoted_if_worse(harness):
    create_trained_model(harness, "tuned", 0.9)
    harness.request_rerun("tuned")
    assert harness.list_active_jobs() and harness.get_serving_name() == "tuned"
    harness.finish_with_fake_scores("tuned", 0.4)
    assert harness.get_serving_name() == "shipped"


def test_withheld_model_is_scored_but_not_promoted_on_rerun(harness):
    create_trained_model(harness, "tuned", 0.9, promotion="Never")
    harness.request_rerun("tuned")
    harness.finish_with_fake_scores("tuned", 1)
    assert harness.get_status("tuned")["comparison"]["new"]["hr1"] == 1
    assert (harness.get_reason("tuned", "Promoted"), harness.get_serving_name()) == (
        "Withheld",
        "shipped",
    )


def test_requesting_model_in_training_raises(harness):
    harness.create_model("tuned", promotion="Always")
    assert harness.get_serving_name() == "shipped"
    with pytest.raises(InputError, match="has no model yet"):
        harness.get_serving_name("tuned")


def test_missing_model_file_falls_back_until_restored(harness, tmp_path):
    create_trained_model(harness, "tuned", 0.9)
    shutil.move(tmp_path / "store/shop/models", tmp_path / "moved")
    harness.restart_operator()
    assert harness.get_serving_name() == "shipped"
    harness.reconcile_model("tuned")
    assert harness.get_reason("tuned", "Stalled") == "ModelGone"
    shutil.move(tmp_path / "moved", tmp_path / "store/shop/models")
    harness.reconcile_model("tuned")
    assert (harness.get_reason("tuned"), harness.get_serving_name()) == ("Trained", "tuned")
