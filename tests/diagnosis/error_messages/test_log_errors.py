import json
import random

import pytest

from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.error_messages.quoting import MAX_QUOTE_LENGTH
from tests.support.object_builders import (
    build_crashing_pod,
    build_log_rows,
    build_object_snapshot,
    build_pod,
    build_workload,
    get_past_time,
)

API = build_workload("api")
POD = build_crashing_pod(API)
# The expected quote is the line that starts with `>`.
CRASHES = {
    "python": """Traceback (most recent call last):
  File "/app/main.py", line 3, in <module>
KeyError: 'TTL'
During handling of the above exception, another exception occurred:
    raise ConfigError("invalid")
>app.config.Invalid: TTL is not a number
gunicorn.errors.HaltServer: <HaltServer 'Worker failed to boot.' 3>""",
    "java": """ERROR 1 --- [main] o.s.boot.SpringApplication : Application run failed
org.example.BeanException: Error creating bean
\tat org.example.Main.main(Main.java:3)
Caused by: java.lang.IllegalStateException: no configuration
>Caused by: java.lang.NumberFormatException: For input string: "x"
\t... 12 more""",
    "java with an incidental deepest cause": """org.example.StartException: failed
>Caused by: java.sql.SQLException: Too many connections
Caused by: java.io.EOFException""",
    "go": """ERROR retrying
>panic: runtime error: index out of range [3] with length 2
goroutine 1 [running]:
main.main()
\t/app/main.go:12 +0x1d
exit status 2""",
    "node": """/app/index.js:3
  throw new Error("x");
>TypeError: Cannot read properties of undefined (reading 'url')
    at Object.<anonymous> (/app/index.js:3:9)
Node.js v26.0.0
npm error code 1""",
    "dotnet": """Unhandled exception. System.TypeInitializationException: The initializer threw.
> ---> System.FormatException: The input string 'x' was not in a correct format.
   at Program.Main()
   --- End of inner exception stack trace ---""",
    "ruby": """>/app/main.rb:3:in 'fetch': key not found: "TTL" (KeyError)
\tfrom /app/main.rb:3:in '<main>'""",
    "rust": """thread 'main' panicked at src/main.rs:2:5:
>TTL must be set
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace""",
    "nginx": """>nginx: [emerg] unknown directive "proxy_pas" in /etc/nginx/nginx.conf:9
nginx: configuration file /etc/nginx/nginx.conf test failed""",
    "postgresql": """>FATAL:  database files are incompatible with server
LOG:  database system is shut down""",
    "shell": "starting\n>/bin/sh: 1: serve: not found",
    "no error": "loading\n>bye",
    "an earlier warning": """WARN cache: connection refused, continuing
>ValueError: invalid literal""",
}


def get_log_errors(*objects, logs):
    return CheckContext(build_object_snapshot(*objects, logs=logs)).log_errors


def quote_crash(*entries):
    log_errors = get_log_errors(API, POD, logs=build_log_rows(POD, *entries))
    return log_errors.find_exit_error(POD, "app")


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("name", CRASHES)
def test_the_exit_error_is_the_line_that_says_why(name, is_split):
    lines = CRASHES[name].split("\n")
    (expected,) = (line[1:] for line in lines if line.startswith(">"))
    lines = [line.removeprefix(">") for line in lines]
    quote = quote_crash(*(lines if is_split else ["\n".join(lines)]))
    assert quote.text.endswith(expected.removeprefix("Caused by: ").removeprefix(" ---> "))
    assert (quote.entry is not None) == ("Too many" in expected)


def test_structured_records_are_decoded():
    record = {"level": "fatal", "ts": 1, "msg": "cannot start", "error": "TTL is empty"}
    assert quote_crash(json.dumps(record)).text == "FATAL cannot start: TTL is empty"
    trace = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1'
    assert quote_crash(f"ERROR failed exc_info={json.dumps(trace)}").text == "KeyError: 1"


def test_other_containers_and_later_runs_are_not_quoted():
    logs = [
        *(row | {"container": "app"} for row in build_log_rows(POD, "error: no TTL", age=21)),
        *(row | {"container": "proxy"} for row in build_log_rows(POD, "FATAL other", age=20)),
        *(row | {"container": "app"} for row in build_log_rows(POD, "starting", age=1)),
    ]
    assert get_log_errors(API, POD, logs=logs).find_exit_error(POD, "app").text == "error: no TTL"


def test_rows_under_the_workloads_name_and_termination_messages_are_used():
    logs = build_log_rows(API, "error: no TTL")
    assert get_log_errors(API, POD, logs=logs).find_exit_error(POD, "app").text == "error: no TTL"
    pod = build_crashing_pod(API, message="exec /app: exec format error")
    assert "format error" in get_log_errors(API, pod, logs=[]).find_exit_error(pod, "app").text
    assert get_log_errors(API, POD, logs=[]).find_exit_error(POD, "app") is None


def test_any_text_gives_a_masked_quote_of_one_bounded_line():
    generator = random.Random(0)
    parts = ["Error: ", "\n", '{"msg":', '"', "\\n", "\x1b[31m", "a." * 600, " x=", "é", "\t", "["]
    for _ in range(20):
        quote = quote_crash("".join(generator.choices(parts, k=12)) + " password=hunter2secret")
        assert len(quote.text) <= MAX_QUOTE_LENGTH
        assert quote.text.isprintable()
        assert "hunter2secret" not in quote.text


def test_an_entitys_quote_is_its_new_frequent_and_specific_error():
    pod = build_pod(API)
    logs = [row for age in range(5, 800, 5) for row in build_log_rows(pod, "OSError: old", age=age)]
    for age in range(5, 100, 5):
        lines = f'"GET /{age} HTTP/1.1" 500 1', f"ERROR failed\nKeyError: 'item {age}'"
        logs += build_log_rows(pod, *lines, age=age)
    logs += build_log_rows(pod, "TypeError: once", age=1)
    log_errors = get_log_errors(API, pod, logs=logs)
    assert log_errors.quote_entity("api", get_past_time(110)) == "KeyError: 'item 5'"
    assert log_errors.quote_entity("db", None) is None
