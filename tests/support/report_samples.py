"""A synthetic outage with a fixed diagnosis, so that report tests need no model."""

import dataclasses
import functools
import random
from datetime import UTC, datetime, timedelta

import polars as pl

from cclh.api.causes import Cause, Change, ObjectReference
from cclh.api.diagnosis import Diagnosis, Evidence, Suspect
from cclh.reports.context import ReportContext
from cclh.snapshot import tables

START = datetime(2027, 1, 2, 3, tzinfo=UTC)
ONSET, END = START + timedelta(minutes=6), START + timedelta(minutes=10)


@dataclasses.dataclass(frozen=True)
class Outage:
    """A snapshot and its diagnosis."""

    snapshot: tables.Snapshot
    diagnosis: Diagnosis

    def replace_tables(self, **replacements):
        return Outage(dataclasses.replace(self.snapshot, **replacements), self.diagnosis)

    def replace_diagnosis(self, **fields):
        return Outage(self.snapshot, self.diagnosis.model_copy(update=fields))


@functools.cache
def make_outage(extra_workload_count=0, text="", secret=""):
    """Return an outage in which web calls cart, cart calls db, and cart-1 runs out of CPU.

    `extra_workload_count` unrelated workloads have five pods each. `text` is appended to every name
    and message, and `secret` to every message.
    """
    rng = random.Random(0)
    web, cart, db, cpu = (name + text for name in ("web", "cart", "db", "cpu_cores"))
    culprit, sibling, web_pod, message_suffix = (
        f"{cart}-1",
        f"{cart}-2",
        f"{web}-1",
        f" {text} {secret}",
    )
    extra_workloads = [f"inventory-reservation-{index}" for index in range(extra_workload_count)]
    pods = [(web_pod, web), (culprit, cart), (sibling, cart)]
    pods += [(f"{name}-7d9f8-{index}", name) for name in extra_workloads for index in range(5)]
    rows = {name: [] for name in tables.LAYOUTS}
    for index, (pod, workload) in enumerate(pods):
        node = f"node{text}-{index % (2 + extra_workload_count // 4)}"
        rows["instances"].append({"name": pod, "kind": "pod", "workload": workload, "node": node})
        for time in (START + timedelta(seconds=seconds) for seconds in range(0, 600, 15)):
            value = 0.9 if pod == culprit and time >= ONSET else 0.1
            rows["metrics"].append((time, pod, "cpu", cpu, value, None))
    rows["instances"].append({"name": db, "kind": "external"})
    for index, name in enumerate(extra_workloads):
        callers = rng.choices([web, web, cart, *extra_workloads[:index]], k=3)
        rows["calls"] += [(caller, name) for caller in callers] + [(name, db)] * (index % 3 == 0)

    for index in range(300):
        time, server = START + timedelta(seconds=2 * index), (culprit, sibling)[index % 2]
        is_affected = server == culprit and time >= ONSET
        latency, has_failed = (
            (0.5 + index / 1e4 if is_affected else 0.02),
            is_affected and index % 10 == 0,
        )
        for span, parent, pod, operation, duration, kind, peer in (
            ("a", None, web_pod, "GET /" + message_suffix, latency + 0.01, "server", None),
            ("b", "a", web_pod, "GET", latency + 0.005, "client", cart),
            ("c", "b", server, "GET /cart", latency, "server", None),
            ("d", "c", server, "HGET", 0.001, "client", db),
        ):
            ids = f"{index:032x}{text}", span
            error = has_failed and span != "d"
            rows["spans"].append(
                (time, pod, *ids, operation, duration, parent, kind, None, error, peer, None)
            )
        line = (
            f"ERROR deadline exceeded after {index} ms{message_suffix}"
            if is_affected
            else f"cache warm id={index}"
        )
        rows["logs"] += [(time, server, f"served request {index}"), (time, server, line)]
    rows["events"] = [
        (
            ONSET + timedelta(seconds=seconds),
            culprit,
            "Unhealthy" + text,
            None,
            "probe failed" + message_suffix,
        )
        for seconds in (30, 40, 50)
    ] + [
        (ONSET - timedelta(seconds=index), name, "Scaled", None, None)
        for index, name in enumerate(extra_workloads)
    ]
    rows["queries"] = [
        ("metrics", "sum(memory_bytes)", "memory"),
        ("metrics", f'rate(cpu_seconds{{namespace="shop"}}[1m]){message_suffix}', cpu),
    ]
    snapshot = tables.build_snapshot(
        START,
        None,
        END,
        {
            name: pl.DataFrame(
                table_rows,
                dict(list(tables.LAYOUTS[name].schema.items())[: len(table_rows[0])]),
                orient="row",
            )
            for name, table_rows in rows.items()
            if table_rows
        },
        [tables.Source(name="traces", state="Partial", message="sampled 1 in 10" + message_suffix)],
    )

    def make_evidence(source, signal, entity=culprit, peer=None):
        message = f"{signal} of {entity} rose{message_suffix}"
        since = ONSET + timedelta(seconds=15)
        return Evidence(
            source=source,
            signal=signal,
            measure=signal if source in ("spans", "logs") else None,
            entity=entity,
            peer=peer,
            since=since,
            message=message,
        )

    first_suspect = Suspect(
        name=culprit,
        kind="pod",
        workload=cart,
        probability=0.9,
        failure_type="cpu" + text,
        cause=Cause(
            reason="CPUThrottled",
            object=ObjectReference(kind="Deployment", name=cart),
            container="app" + text,
            message="throttled in 99% of periods" + message_suffix,
            next_step="Raise the CPU limit." + message_suffix,
            command=f"kubectl rollout undo deployment/{cart}",
        ),
        changes=[
            Change(
                time=ONSET,
                object=ObjectReference(kind="Deployment", name=cart),
                field="containers[app].resources.limits.cpu",
                before="2",
                after="900m" + message_suffix,
                manager="kubectl-set" + text,
            )
        ],
        evidence=[
            make_evidence("metrics", cpu),
            make_evidence("spans", "self time"),
            make_evidence("spans", "duration", web_pod, culprit),
            make_evidence("spans", "error share"),
            make_evidence("logs", "share of error lines"),
            make_evidence("events", "Unhealthy"),
        ],
        path=[cart, web],
    )
    second_suspect = Suspect(name=db, kind="external", probability=0.08)
    summary = f"{culprit} ran out of CPU{message_suffix}."
    return Outage(
        snapshot,
        Diagnosis(
            verdict="CulpritFound",
            summary=summary,
            onset=ONSET,
            suspects=[first_suspect, second_suspect],
            model="m",
        ),
    )


def make_context(outage):
    return ReportContext(outage.snapshot, outage.diagnosis)
