"""Parses the files of a case in RCAEval's layout. The names of its directories are never read.

Metrics have a `time` column and one column per SERVICE_METRIC. Logs and spans name their service.
"""

import csv
import io
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import polars as pl

from cclh.collectors.traces import span_parser
from cclh.errors import InputError
from cclh.importing.exported_data import (
    LOG_SCHEMA,
    ContainerLog,
    ExportedData,
    FileFormat,
    Origin,
    Series,
    UnsupportedContentError,
)
from cclh.importing.formats import timestamps
from cclh.snapshot import csv_cells, tables
from cclh.utils.formatting import format_count

_SEPARATORS = ",;\t"
_METRIC_COLUMN = re.compile(r"([A-Za-z\d][\w.:-]*?)_([A-Za-z][\w.-]*)")
_SPAN_COLUMNS = {"traceid", "spanid", "servicename", "starttime", "duration"}
_LOG_COLUMNS = {"timestamp", "container_name", "message"}
# Their columns resemble metrics, and count the rows of logs.csv and traces.csv.
_DERIVED_STEMS = ("logts", "tracets_err", "tracets_lat")
# A case may have both. RCAEval's own methods read the first.
_SUMMARY_STEMS, _RAW_STEMS = ("simple_metrics", "simple_data"), ("metrics", "data")
_RESOURCE_METRIC = re.compile(r"cpu|mem")
# Containers that every pod of a mesh has, whose columns sum over all services.
_SHARED_CONTAINERS = ("pod", "istio-proxy", "istio-init", "linkerd-proxy")
_MAX_HEADER_LINES = 5  # a guess at the title rows that a spreadsheet adds
_MAX_HEADER_BYTES = 2**22  # a guess


def find_redundant_files(paths: Collection[Path]) -> dict[Path, str]:
    """Return the files of `paths` that repeat the data of another file, with the reason."""
    summaries = {path.parent: path for path in paths if _get_stem(path) in _SUMMARY_STEMS}
    cases = {path.parent for path in paths if _get_stem(path) in (*_RAW_STEMS, *_SUMMARY_STEMS)}
    return {
        path: f"{summaries[path.parent].name} has the same metrics by service"
        for path in paths
        if _get_stem(path) in _RAW_STEMS and path.parent in summaries
    } | {
        path: "derived from logs.csv and traces.csv"
        for path in paths
        if _get_stem(path) in _DERIVED_STEMS and path.parent in cases
    }


def is_onset_file(path: Path) -> bool:
    """Return whether `path` holds the injection time. A bare number has no other signature."""
    return _get_stem(path) == "inject_time"


def add_onset(data: ExportedData, content: bytes) -> None:
    nanoseconds = _parse_times(pl.Series("the time", content.decode().strip().split("\n")[:1]))
    if nanoseconds.has_nulls():
        raise InputError("the file is empty; expected the injection time in Unix seconds")
    onset = datetime.fromtimestamp(nanoseconds.item() / 1e9, UTC)
    if data.onset not in (None, onset):
        raise InputError("another file has a different injection time; import one case at a time")
    data.onset = onset


def add_csv_table(data: ExportedData, path: Path, content: bytes) -> FileFormat | None:
    """Add the metrics, logs or spans in `content`. Returns None if it has no such header."""
    offset = 0
    for line in content[:_MAX_HEADER_BYTES].split(b"\n", _MAX_HEADER_LINES)[:_MAX_HEADER_LINES]:
        header = line.decode(errors="replace")
        separator = max(_SEPARATORS, key=header.count)
        names = {name.strip(' "').lower() for name in header.split(separator)}
        if file_format := _identify_table(names):
            table = _read_csv(content[offset:], separator)
            if table.is_empty():
                raise UnsupportedContentError("a table without rows")
            if file_format is FileFormat.RCAEVAL_METRICS:
                _add_metric_columns(data, table, has_decimal_comma=separator != ",")
            elif file_format is FileFormat.RCAEVAL_LOGS:
                _add_logs(data, path, table)
            else:
                _add_spans(data, table, has_decimal_comma=separator != ",")
            return file_format
        offset += len(line) + 1
    return None


def is_metric_mapping(fields: Mapping[str, msgspec.Raw]) -> bool:
    """Return whether `fields` are those of a metrics.json: SERVICE_METRIC to a list of pairs."""
    return any(
        _METRIC_COLUMN.fullmatch(name) and re.match(rb"\[\s*\[", bytes(value))
        for name, value in fields.items()
    ) and all(bytes(value).startswith(b"[") for value in fields.values())


def add_metric_mapping(data: ExportedData, fields: Mapping[str, msgspec.Raw]) -> None:
    decode_pairs = msgspec.json.Decoder(list[tuple[float, float | None]], strict=False).decode
    schema = {"time": pl.Float64, "value": pl.Float64}
    series = _select_series(data, fields)
    samples = pl.concat(
        pl.DataFrame(decode_pairs(fields[name]), schema, orient="row").with_columns(series=index)
        for index, name in enumerate(series)
    )
    distinct_times = samples["time"].unique()
    times = _convert_times(distinct_times.cast(pl.Decimal(38, 6)).cast(pl.String))
    time = pl.col("time").replace_strict(distinct_times, times)
    data.add_samples(list(series.values()), samples.with_columns(time))


def _get_stem(path: Path) -> str:
    return path.name.lower().partition(".")[0]


def _identify_table(names: set[str]) -> FileFormat | None:
    if names >= _SPAN_COLUMNS:
        return FileFormat.RCAEVAL_TRACES
    if names >= _LOG_COLUMNS:
        return FileFormat.RCAEVAL_LOGS
    metric_count = sum(bool(_METRIC_COLUMN.fullmatch(name)) for name in names)
    is_wide_table = "time" in names and 2 * metric_count >= len(names)
    return FileFormat.RCAEVAL_METRICS if is_wide_table else None


def _read_csv(content: bytes, separator: str) -> pl.DataFrame:
    try:
        if f"{separator} ".encode() in content[: content.find(b"\n")]:
            content = _remove_initial_spaces(content, separator)
        table = pl.read_csv(content, separator=separator, infer_schema=False)
    except (pl.exceptions.PolarsError, csv.Error) as error:
        # The library's message quotes the row, which may contain a secret.
        raise InputError(
            "the CSV is truncated, or has a row with an unclosed quote or too many cells"
        ) from error
    # Some cases repeat `time`. polars appends this suffix to a repeated name.
    names = {
        name.strip().lower(): name for name in reversed(table.columns) if "_duplicated_" not in name
    }
    return pl.DataFrame({key: table[name] for key, name in reversed(names.items())})


def _remove_initial_spaces(content: bytes, separator: str) -> bytes:
    """Return the CSV `content` without spaces after separators, which polars does not skip."""
    output = io.StringIO()
    rows = csv.reader(io.StringIO(content.decode()), delimiter=separator, skipinitialspace=True)
    csv.writer(output, delimiter=separator).writerows(rows)
    return output.getvalue().encode()


def _parse_times(cells: pl.Series) -> pl.Series:
    """Return `cells` as Unix nanoseconds. Raises `InputError` for the first invalid one."""
    texts = cells.str.strip_chars().replace("", None)
    # An exponent is accepted if the mantissa still has the seconds.
    times = timestamps.parse_epoch_times(
        texts.str.replace(r"^(\d)\.(\d{9})(\d*)[eE]\+?(?:0?9|12|15|18)$", "${1}${2}.${3}")
    )
    if times.null_count() > texts.null_count():
        times = times.fill_null(timestamps.parse_date_times(texts))
    if len(invalid_texts := texts.filter(times.is_null()).drop_nulls()):
        raise InputError(
            f"{cells.name} is {invalid_texts[0][: csv_cells.MAX_QUOTED_LENGTH]!r}; expected Unix "
            "time with all its digits, or a time such as 2027-01-02T03:04:05Z"
        )
    return times


def _convert_times(cells: pl.Series) -> pl.Series:
    return (_parse_times(cells) // 1000).cast(tables.TIME)


def _select_series(data: ExportedData, columns: Collection[str]) -> dict[str, Series]:
    """Return the series of the `columns` that are about a service, by column name."""
    parts = {name: match.groups() for name in columns if (match := _METRIC_COLUMN.fullmatch(name))}
    # A case does not say which pods a node runs, so a node's metrics explain nothing.
    skipped_names = {service for service, metric in parts.values() if metric.startswith("node-")}
    services = {service for service, _ in parts.values()}
    skipped_names |= {service for service in services if service.lower() in _SHARED_CONTAINERS}
    # A mesh also reports destinations that are no workload, such as PassthroughCluster.
    measured = {service for service, metric in parts.values() if _RESOURCE_METRIC.search(metric)}
    if 2 * len(measured - skipped_names) > len(services - skipped_names):
        skipped_names |= services - measured
    if skipped_names == services:
        raise UnsupportedContentError("no column is named SERVICE_METRIC")
    if skipped_names:
        data.summary.add_names_note("Skipped metrics that are not a service's", skipped_names)
    return {
        name: Series(metric, {"service_name": service})
        for name, (service, metric) in parts.items()
        if service not in skipped_names
    }


def _add_metric_columns(data: ExportedData, table: pl.DataFrame, has_decimal_comma: bool) -> None:
    times, series = _convert_times(table["time"]), _select_series(data, table.columns)
    samples = pl.concat(
        pl.DataFrame(
            {"time": times, "value": _parse_numbers(table[name], has_decimal_comma)}
        ).with_columns(series=index)
        for index, name in enumerate(series)
    )
    data.add_samples(list(series.values()), samples.drop_nulls())


def _parse_numbers(cells: pl.Series, has_decimal_comma: bool) -> pl.Series:
    # The cast is much faster, and enough for a file that no spreadsheet has saved.
    numbers = cells.cast(tables.NUMBER, strict=False)
    if numbers.null_count() == cells.null_count():
        return numbers
    try:
        return csv_cells.parse_column(
            cells.fill_null(""), tables.NUMBER, decimal_comma=has_decimal_comma
        )
    except csv_cells.InvalidCellError as error:
        raise InputError(f"row {error.row_index + 1}: {cells.name} {error}") from error


def _report_incomplete_rows(data: ExportedData, table_name: str, row_count: int) -> None:
    if row_count:
        rows = format_count(row_count, "row")
        data.summary.notes.append(f"Skipped {rows} of {table_name} with an empty required cell")


def _add_logs(data: ExportedData, path: Path, table: pl.DataFrame) -> None:
    message, level, error = (
        pl.col(name).replace("", None) if name in table.columns else pl.lit(None, pl.String)
        for name in ("message", "level", "error")
    )
    # `level` and `error` were extracted from a structured line, unless `message` is that line.
    level = pl.when(~message.str.contains(r"^\{|\blevel=")).then(level.str.to_uppercase())
    level = pl.when(~message.str.contains(level, literal=True)).then(level)
    error = pl.when(~message.str.contains(error, literal=True)).then(error)
    rows = table.select(
        service=pl.col("container_name").str.strip_chars(),
        ns=_parse_times(table["timestamp"]),
        is_stderr=False,
        line=pl.concat_str(level, message, error, separator=" ", ignore_nulls=True),
    ).drop_nulls()
    _report_incomplete_rows(data, "logs", table.height - rows.height)
    data.logs += (
        ContainerLog(path, Origin(service=str(service)), "", lines.select(*LOG_SCHEMA))
        for (service,), lines in rows.group_by("service", maintain_order=True)
        if str(service).lower() not in _SHARED_CONTAINERS
    )


def _add_spans(data: ExportedData, table: pl.DataFrame, has_decimal_comma: bool) -> None:
    """Add the spans of `table`. They have no kind, so calls follow from their parents alone."""
    optional_columns = ("parentspanid", "operationname", "methodname", "statuscode")
    table = table.with_columns(
        pl.lit(None, pl.String).alias(name)
        for name in optional_columns
        if name not in table.columns
    ).with_columns(pl.all().str.strip_chars().replace("", None))
    # The code is gRPC's, in which 0 is OK, or else HTTP's.
    code = pl.lit(_parse_numbers(table["statuscode"], has_decimal_comma)).cast(
        pl.Int64, strict=False
    )
    parent_id = pl.col("parentspanid")
    spans = table.select(
        time=_parse_times(table["starttime"]) // 1000,
        duration=_parse_numbers(table["duration"], has_decimal_comma) / 1e6,
        trace_id="traceid",
        span_id="spanid",
        parent_id=pl.when(parent_id.str.contains("[^0]")).then(parent_id),
        operation=pl.coalesce("operationname", "methodname", pl.lit("")),
        status=code.cast(pl.String),
        error=((code != 0) & ~code.is_between(100, 399)).fill_null(False),
        **dict.fromkeys(("namespace", "pod", "host", "ip"), pl.lit("")),
        service="servicename",
    ).drop_nulls(["time", "duration", "trace_id", "span_id", "service"])
    _report_incomplete_rows(data, "spans", table.height - spans.height)
    data.span_frames.append(pl.concat([span_parser.concat_spans(()), spans], how="diagonal"))
