"""The log levels that the values of a numeric `severity` field represent.

The field does not name its scale: syslog (0 to 7), Ruby (0 to 5), OpenTelemetry (1 to 24), Python
and pino (10 to 60), or Google Cloud (100 to 800). A number on which the scales disagree, such as 1
or 40, is omitted. OpenTelemetry's 3 and 20 (TRACE3 and ERROR4) are disregarded, as they are rare.
"""

LEVELS_BY_SEVERITY = {
    str(number): level
    for level, numbers in {
        "DEBUG": (7, 10, 100),
        "INFO": (6, 9, 20, 200, 300),
        "ERROR": (3, 17, 18, 19, 21, 22, 23, 24, 50, 60, 500, 600, 700, 800),
    }.items()
    for number in numbers
}
