"""Tests of error line classification."""

import csv
import json
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.collectors.logs import normalization
from cclh.features.signals import log_levels, log_templates

ERROR_LINES = r"""
2027-01-05 09:30:01.000 +00:00 [FTL] Host stopped
ERRO[0003] no stock
ERROR:root:no stock
CRITICAL:shop:no stock
E, [2027-01-05T09:30:01.000 #7] ERROR -- : no stock
[2027-01-05T09:30:01+00:00] production.EMERGENCY: no stock [] []
[Tue Jan 05 09:30:01.000 2027] [proxy:crit] [pid 7] AH00957: no backend
[2027-01-05 09:30:01.000][7][critical][main] [source/server.cc:4] no listener
2027.01.05 09:30:01.000 [ 7 ] {} <Fatal> Application: stopped
2027-01-05T09:30:01Z\tfatal\tads\tstream closed
2027-01-05 09:30:01 crit: Shop.Orders[0] Disk is full
2027-01-05T09:30:01Z E! [outputs.http] no route
2019-01-05T09:30:01.000+0000 F STORAGE  [main] no space
[E 270105 09:30:01 web:4] no stock
2027/01/05 09:30:01.000 [C] [main.go:4] no stock
F0105 09:30:01.000000       1 main.go:4] no lease
E20270105 09:30:01.000000 1 main.cc:4] no lease
<11>Jan  5 09:30:01 host shop[7]: no stock
<187>1 2027-01-05T09:30:01Z host shop 7 - - no stock
<14>Jan  5 09:30:01 host shop[7]: [ERR] no stock
Jan  5 09:30:01 host daemon.err shop[7]: no stock
[ALERT]    (1) : backend 'api' has no server available!
npm ERR! code 1
\x1b[90m9:30AM\x1b[0m \x1b[31mFTL\x1b[0m no stock
2027-01-05 09:30:01.000 UTC [77] PANIC:  WAL is corrupt
1:M 05 Jan 2027 09:30:01.000 # Can't save in background: fork: Cannot allocate memory
ERROR invalid setting level=info
2027.01.05 09:30:01.000 [ 7 ] {} <Critical> Application: stopped
t=2027-01-05T09:30:01Z lvl=eror msg="no stock"
ts=1 caller=main.go:4 msg="no stock" err="disk is full"
{"msg":"saw INFO in the header","level":"fatal"}
{"@t":"2027-01-05T09:30:01Z","@mt":"Order lost","@l":"Fatal"}
{"EventId":1,"LogLevel":"Critical","Message":"Order lost"}
{"log":{"level":"crit"},"message":"no stock"}
{"severity":"EMERGENCY","message":"no stock"}
{"message":"no stock","level":500,"level_name":"CRITICAL"}
{"level": 60, "msg": "no stock"}
{"levelno":40,"message":"no stock"}
{"SeverityNumber":17,"Body":"no stock"}
{"PRIORITY":"3","MESSAGE":"no stock"}
{"version":"1.1","short_message":"no stock","level":3}
{"s":"F","c":"STORAGE","msg":"no space"}
{"status":"error","message":"no stock"}
{"level":"info","msg":"handled request","status":502}
{"level":30,"res":{"statusCode":500},"msg":"request completed"}
{"DownstreamStatus":504,"RequestPath":"/a","level":"info"}
{"level":"info","msg":"finished call","grpc.code":"Unavailable"}
{"level":"info","msg":"finished call","error":"disk is full"}
INFO:     10.0.0.1:4000 - "GET /a HTTP/1.1" 500 Internal Server Error
10.0.0.1:4 [05/Jan/2027:09:30:01.000] web api/a 0/0/-1/-1/3 503 217 - - SC-- 1/1/0 "GET /a HTTP/1.1"
http 2027-01-05T09:30:01Z app/a 10.0.0.1:4 10.0.0.2:80 0.000 0.001 -1 502 - 34 366 "GET /a HTTP/1.1"
[09:30:01 INF] HTTP GET /a responded 500 in 3.1 ms
info: Hosting[2]\n      Request finished HTTP/1.1 GET http://shop/a - 503 0 - 3.1ms
"GET http://shop/a HTTP/1.1" from 10.0.0.1:4 - 500 12B in 3ms
GET /a \x1b[31m500\x1b[0m 3.120 ms - 21
09:30:01 | 503 | 120µs | 10.0.0.1 | GET | /a
Completed 500 Internal Server Error in 3ms
[info] Sent 503 in 3ms
10.0.0.1:4 [500]: GET /a
WARN call to cart failed: connection refused
WARN Resolved [java.net.SocketTimeoutException]
INFO took record 4\nTypeError: x is undefined\n    at save (/app/store.js:41:9)
Unhandled exception. System.InvalidOperationException: no stock
app.rb:4:in 'total': undefined method 'id' for nil (NoMethodError)
requests.exceptions.ConnectTimeout: host api
PHP Fatal error:  Allowed memory size exhausted
connect ECONNREFUSED 10.0.0.1:5432
Segmentation fault (core dumped)
batch done: 110 ok, 10 failed
GRAVE: impossible de continuer
09:30:01 重大 レコード41を破棄
심각: 레코드 41
【错误】库存不足
保存记录41失败
注文41の保存でエラーが発生しました
Ошибка при сохранении записи 41
Speichern fehlgeschlagen
Échec de la connexion
Datenbankfehler beim Speichern
No se pudo guardar el pedido 41
[09:30:01] [main/FATAL]: no stock
2027-01-05 09:30:01 10.0.0.1 GET /a - 80 - 10.0.0.2 curl - 500 0 0 3
INFO answered /orders with 503 in 26 ms
upstream returned 502
Errno::ENOENT: No such file
[2027-01-05 09:30:01,000: ERROR/ForkPoolWorker-1] Task x raised
ERROR/MainProcess] Task handler lost
dial tcp 10.0.0.1:5432: i/o timeout
lookup db on 10.0.0.10:53: no such host
Error fetching INFO from redis
2027-01-05 09:30:01 Failed to run the DEBUG command
{"record":{"level":{"name":"ERROR","no":40},"message":"x"}}
{"record":{"level":{"icon":"x","name":"CRITICAL","no":50},"message":"x"}}
{"msg":"no stock","ctx":{"level":"info"},"level":"error"}
{"ctx":{"a":{"b":1},"level":"info"},"level":50,"msg":"no stock"}
at=error code=H12 desc="Request timeout"
[INFO] 10.0.0.1:4 - 7 "A IN x. udp 30 false 512" SERVFAIL qr,rd 30 2.0s
Bağlantı hatası oluştu
{"severity":17,"message":"no stock"}
{"severity":3,"message":"no stock"}
{"severity":600,"message":"no stock"}
{"severity":1,"message":"payment failed"}
severity=3 msg="no stock"
level=50 msg="no stock"
time=1 msg="no stock" level=60
level=E msg="no stock"
level=alert msg="no stock"
2027-01-05 09:30:01 ALERT no stock
=CRASH REPORT==== 5-Jan-2027::09:30:01.000 ===
=SUPERVISOR REPORT==== 5-Jan-2027::09:30:01.000 ===
** Generic server cart terminating
"""  # noqa: RUF001
OTHER_LINES = r"""
[09:30:01 INF] Error budget is at 99%
9:30AM DBG retry after error succeeded
info: Shop.Errors[0]\n      No order failed
I0105 09:30:01.000000       1 sync.go:41] registered the error handler
W0105 09:30:01.000000       1 sync.go:41] slow list
2027/01/05 09:30:01 [notice] 1#1: using error_log stderr
[Tue Jan 05 09:30:01.000 2027] [core:notice] [pid 7] failed requests are logged
2027-01-05 09:30:01.000 UTC [77] LOG:  statement: select * from error where level = 'fatal'
1:M 05 Jan 2027 09:30:01.000 * Retry of failed save is scheduled
1:M 05 Jan 2027 09:30:01.000 # Server initialized
<14>Jan  5 09:30:01 host shop[7]: listed failed jobs
INFO alert fired severity=critical
INFO log level set to ERROR
INFO:root:Registered ValidationError
WARN retrying after error
level=info msg="saw ERROR in the header"
level=info msg=done err=null errors=0
level=info msg=trained error=0.03
level=info msg=done error= count=3
battery level=50 charging=true
compaction level=2 files=3
{"msg":"saw ERROR in the header","level":"info"}
{"severity":"critical","level":"info","msg":"alert fired"}
{"Level":"Information","MessageTemplate":"Error page shown"}
{"s":"I","c":"NETWORK","msg":"Connection error counters reset"}
{"level":30,"msg":"listed failed jobs"}
{"level":40,"msg":"slow query"}
{"msg":"done","error":{},"errors":[],"failed":0,"exception":"None"}
{"msg":"done","error":{"message":"","code":0}}
{"msg":"done","errorMessage":null,"hasError":false}
{"response_code":200,"bytes_sent":503,"path":"/errors/500"}
{"level":"info","grpc.code":"NotFound"}
10.0.0.1 - - "GET /a?status=500 HTTP/1.1" 200 503 "-" "Error Monitor"
10.0.0.1 - - "GET /docs/TypeError HTTP/1.1" 404 500
10.0.0.1:4 [05/Jan/2027:09:30:01.000] web api/a 0/0/1/502/503 200 500 - - ---- "GET /a HTTP/1.1"
[GIN] 2027/01/05 - 09:30:01 | 200 |  503.2ms | 10.0.0.1 | GET "/error"
GET /error 200 503.120 ms - 500
GET /a 512 ms
Sent 500 messages
zip_code=501 orders=502
opened /var/log/error.log
started error-reporter with on_error=skip
entering the critical section
Tests run: 12, Failures: 0, Errors: 0
finished without error
信息: 已加载错误页面
处理完成 失败: 0
同步完成 没有错误
INFORMATION: Fehler werden protokolliert
Import beendet, 0 Fehler
[Nest] 7  - 01/05/2027, 9:30:01 AM     LOG [Filters] Loaded ValidationError
[09:30:01] [main/INFO]: listed failed jobs
{"level":"info","product":{"code":512},"error":"n/a"}
query returned 500 rows
Picked up JAVA_TOOL_OPTIONS: -XX:+ExitOnOutOfMemoryError
[2027-01-05 09:30:01,000: INFO/MainProcess] Task listed failed jobs
{"level":"info","msg":"ok","error":{"code":0,"message":""}}
{"ctx":{"level":"error"},"level":"info","msg":"ok"}
{"record":{"exception":null,"level":{"name":"INFO","no":20},"message":"listed failed jobs"}}
Setting log level to ERROR
log level changed to FATAL
エラー 0件
at=info method=GET path="/error" status=200
[INFO] 10.0.0.1:4 - 7 "A IN x. udp 30 false 512" NOERROR qr,rd 30 0.1s
{"severity":9,"message":"listed failed jobs"}
{"severity":1,"message":"started"}
ticket created severity=3
level=30 msg="listed failed jobs"
=PROGRESS REPORT==== 5-Jan-2027::09:30:01.000 ===
E = 0.5 after 3 iterations
F statistic is 3.2
ALERT HighLatency resolved
"""


def parse_lines(text):
    return [unescape_line(line) for line in text.strip().split("\n")]


def unescape_line(line):
    return line.replace(r"\n", "\n").replace(r"\t", "\t").replace(r"\x1b", "\x1b")


def read_cases():
    with (Path(__file__).parent / "data" / "log_levels.csv").open(encoding="utf-8") as file:
        cases = {
            unescape_line(row["line"]): row["is_error"] == "true" for row in csv.DictReader(file)
        }
    cases |= dict.fromkeys(parse_lines(ERROR_LINES), True)
    return cases | dict.fromkeys(parse_lines(OTHER_LINES), False)


CASES = read_cases()


def wrap_in_docker_envelope(lines):
    records = (json.dumps({"log": f"{line}\n", "stream": "stderr"}) for line in lines)
    return [record.replace("<", r"\u003c") for record in records]  # as Go's encoder does


def pass_through_collector(lines):
    rows = [
        (index * 10**9, "web-1", "", physical_line)
        for index, line in enumerate(lines)
        for physical_line in line.split("\n")
    ]
    return normalization.build_log_table([normalization.build_raw_log_frame(rows)], len(rows), [])[
        "line"
    ]


@pytest.mark.parametrize("transform", [list, wrap_in_docker_envelope, pass_through_collector])
def test_flag_error_lines_uses_level_status_and_fields(transform):
    is_error = log_templates.flag_error_lines(pl.Series(transform(CASES)))
    misclassified_lines = [
        line for line, actual in zip(CASES, is_error, strict=True) if actual != CASES[line]
    ]
    assert misclassified_lines == []


def test_flag_error_lines_reads_fields_after_long_message():
    fields = [{"level": "fatal"}, {"response_code": 503}, {"level": "info"}]
    lines = [json.dumps({"msg": "word " * 200} | field) for field in fields]
    assert log_templates.flag_error_lines(pl.Series(lines)).tolist() == [True, True, False]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.text("abcdeflorstu/?=.", max_size=12) | st.sampled_from(["error", "500"])))
def test_access_log_result_depends_only_on_the_status(path_segments):
    path = "/".join(path_segments)
    lines = [f'10.0.0.1 - - "GET /{path} HTTP/1.1" {status} 512' for status in (200, 404, 502)]
    assert log_templates.flag_error_lines(pl.Series(lines)).tolist() == [False, False, True]


def test_candidate_filter_drops_no_error_line(monkeypatch):
    tokens = sorted({token for line in CASES for token in line.split(" ")})
    names = f"{log_levels._ERROR_NAMES}|{log_levels._CJK_ERROR_NAMES}".split("|")
    lines = pl.Series([*tokens, *(f"[{name}] stopped" for name in names)])
    filtered_result = log_levels.find_error_lines(lines).tolist()
    monkeypatch.setattr(log_levels, "_CANDIDATE", "")
    assert log_levels.find_error_lines(lines).tolist() == filtered_result
