"""Decodes Docker's json-file log records, which log shippers such as Fluent Bit also emit."""

import polars as pl

_RECORD_PREFIX, _LOG_FIELD_END = '{"log":"', r'\n","stream"'


def unwrap_docker_logs(lines: pl.Series) -> pl.Series:
    """Replace each json-file record in `lines` with its `log` field. Other lines are unchanged."""
    is_record = lines.str.starts_with("{") & lines.str.contains('"stream":', literal=True)
    if not is_record.any():
        return lines
    # Fast path: slice the text out of records in Docker's key order that have no escapes.
    log_field, remainder = (
        lines.str.strip_prefix(_RECORD_PREFIX).str.splitn(_LOG_FIELD_END, 2).struct.unnest()
    )
    is_sliceable = lines.str.starts_with(_RECORD_PREFIX) & remainder.is_not_null()
    is_sliceable &= ~log_field.str.contains("\\", literal=True)
    json_rows = (is_record & ~is_sliceable).arg_true()
    json_rows = json_rows.filter(lines.gather(json_rows).str.contains('"stream": ?"std(out|err)"'))
    records = lines.gather(json_rows)
    decoded = records.str.json_path_match("$.log").str.strip_suffix("\n").fill_null(records)
    return log_field.zip_with(is_sliceable, lines).scatter(json_rows, decoded).alias(lines.name)
