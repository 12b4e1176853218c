"""Helpers for tests of the incident controller: failure injection, status access, diagnoses."""

from tests.support import incident_samples


class SimulatedCrash(BaseException):
    """Simulates the termination of the process: no `except Exception` handler catches it."""


def make_failing_callback(error):
    """Return a function without parameters that raises `error`."""

    def raise_error():
        raise error

    return raise_error


def get_progress(api, name="slow"):
    """Return the incident's true Ready, Reconciling or Stalled condition, then Ready's reason."""
    true_types = [
        condition["type"]
        for condition in api.get_status(name)["conditions"]
        if condition["status"] == "True"
        and condition["type"] in ("Ready", "Reconciling", "Stalled")
    ]
    return *true_types, api.get_condition(name, "Ready")["reason"]


def make_culprit_diagnosis(name):
    """Return a CulpritFound diagnosis of the pod `name`, which has the form WORKLOAD-INDEX."""
    diagnosis = incident_samples.make_diagnosis()
    update = {"name": name, "workload": name.partition("-")[0]}
    suspect = diagnosis.suspects[0].model_copy(update=update)
    return diagnosis.model_copy(update={"suspects": [suspect], "summary": f"It is {name}."})
