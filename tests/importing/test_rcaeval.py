"""Importing a case in RCAEval's layout."""

import math

import pytest

from cclh.errors import InputError
from tests.support.export_samples import START, import_contents

COLUMNS = {"web_cpu": 1.5, "web_latency-90": 0.5, "db_mem": 9.5, "PassthroughCluster_workload": 1}
TIMES = range(START, START + 3)
METRICS = f"time,{','.join(COLUMNS)},time\n" + "".join(
    f"{time},{','.join(map(str, COLUMNS.values()))},{time}\n" for time in TIMES
)
CASE = {
    "inject_time.txt": f"{START + 1}\n",
    "logs.csv": "time,timestamp,container_name,message,level,req_path,error\n"
    f'11:55,{START}000000000,web,"request failed, retrying",error,,no route\n',
    "traces.csv": "time,traceID,spanID,serviceName,methodName,operationName,startTimeMillis,"
    "startTime,duration,statusCode,parentSpanID\n"
    f"11:55,t1,a1,webservice,,GET /,{START}000,{START}000000,2500,0.0,\n"
    f"11:55,t1,b2,db,Get,Db/Get,{START}000,{START}000100,1500,14.0,a1\n",
}


@pytest.mark.parametrize(
    "metric_files",
    [
        {"data.csv": METRICS},
        {"data.csv": "Export\n" + METRICS.replace(",", ";").replace(".", ",")},
        {"data.csv": METRICS.replace(",", ", ").replace("\n", "\r")},
        {
            "metrics.json": {
                key: [*([time, value] for time in TIMES), [START + 3, math.nan]]
                for key, value in COLUMNS.items()
            }
        },
        {"simple_metrics.csv": METRICS, "metrics.csv": "time,x_cpu\n", "logts.csv": "time,web_1\n"},
    ],
    ids=["csv", "spreadsheet", "typed", "json", "with redundant files"],
)
def test_case_gives_services_families_and_onset(tmp_path, metric_files):
    snapshot, _ = import_contents(tmp_path, CASE | metric_files)
    assert snapshot.onset.timestamp() == START + 1
    assert snapshot.instances["name"].to_list() == ["db", "web"]
    assert snapshot.metrics["entity", "family", "value"].rows()[::3] == [
        ("db", "memory", 9.5),
        ("web", "cpu", 1.5),
        ("web", "latency", 0.5),
    ]
    assert snapshot.logs["line"].to_list() == ["ERROR request failed, retrying no route"]
    assert snapshot.spans["instance", "parent_id", "duration", "error"].rows() == [
        ("web", None, pytest.approx(0.0025), False),
        ("db", "a1", pytest.approx(0.0015), True),
    ]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"other/inject_time.txt": str(START)}, "import one case at a time"),
        ({"data.csv": "time,web_cpu\n1.77E+09,1\n"}, "expected Unix time with all its digits"),
        ({"data.csv": f"time,web_cpu\n{START},high\n"}, "row 1: web_cpu 'high' is not"),
    ],
)
def test_invalid_case_names_cause(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        import_contents(tmp_path, CASE | contents)
