"""Classifies log lines as errors from their structure: level, HTTP status and error fields.

A line is an error if it has an error level, a 5xx status, a non-empty error field or a stack
trace. The words of its message count only if it has neither a level nor a success status. The same
rules apply to raw JSON and logfmt and to the collector's `LEVEL message key=value` form.

The patterns run in polars, so they have no lookaround. They have no capture groups and only ASCII
word boundaries, which keeps them on the regex engine's DFA.
"""

import polars as pl

from cclh.snapshot import docker_logs
from cclh.utils.arrays import Bools
from cclh.utils.severities import LEVELS_BY_SEVERITY

# A guess: JSON access logs, whose status can be the last field, have up to about 1,500 characters.
MAX_SCANNED_CHARACTERS = 4000
# A guess: a timestamp, a thread name and a logger name fit before the level.
_MAX_HEADER_CHARACTERS = 200

# An ASCII word boundary.
_B = r"(?-u:\b)"
_ANSI_COLOR = r"(?:\x1b|\\u001[bB])\[[0-9;]*m"


def _join_patterns(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


# Level names. The translated ones are those of java.util.logging and PostgreSQL.
_ERROR_NAMES = (
    "ERROR|ERRO|ERR|EROR|FATAL|FATA|FTL|CRITICAL|CRIT|CRT|SEVERE|D?PANIC|PANI|PNC|EMERG|EMERGENCY"
    "|ALERT|FAIL|SCHWERWIEGEND|FEHLER|GRAVE|ERREUR|ERRORE|ALLVARLIG|ОШИБКА|ВАЖНО|ПАНИКА"
)
_WARNING_NAMES = (
    "WARNING|WARN|WRN|WARNUNG|AVERTISSEMENT|ADVERTENCIA|ADVERTÊNCIA|AVVERTENZA|VARNING"
    "|ПРЕДУПРЕЖДЕНИЕ"
)
_INFO_NAMES = (
    "INFO|INF|INFORMATION|INFORMATIONAL|NOTICE|NOTE|DEBUG|DEBU|DBUG|DBG|TRACE|TRAC|TRCE|TRC"
    "|VERBOSE|VRB|FINE|FINER|FINEST|INFOS|INFORMACIÓN|INFORMAZIONI|INFORMAÇÕES|ИНФОРМАЦИЯ|СООБЩЕНИЕ"
)
_CJK_ERROR_NAMES = "严重|嚴重|错误|錯誤|致命|致命错误|致命的|重大|エラー|심각|오류|치명적"
_CJK_WARNING_NAMES = "警告|경고"
_CJK_INFO_NAMES = "信息|資訊|调试|除錯|详细|情報|デバッグ|정보|디버그"
_NAME = _join_patterns(_ERROR_NAMES, _WARNING_NAMES, _INFO_NAMES)
_CJK_NAME = _join_patterns(_CJK_ERROR_NAMES, _CJK_WARNING_NAMES, _CJK_INFO_NAMES)
_ANY_CASE_NAME = f"(?:(?i:{_NAME})|{_CJK_NAME})"
_TIMESTAMP = r"(?:\[?[0-9][0-9TZAPM:.,/+-]*\]?[ \t]+)"
# A syslog priority is 8 * facility + severity, and severities 0 to 3 are errors (RFC 5424).
_SYSLOG_ERROR_PRIORITIES = "|".join(str(priority) for priority in range(192) if priority % 8 <= 3)

# A level that is identified by its position or delimiters, before the first quote or newline.
_HEADER_LEVEL = _join_patterns(
    rf"(?:^|[ \t\[(<|:,;])(?:{_NAME}|{_CJK_NAME})[0-9]?(?:$|[ \t\[\])>|:,;!\uff1a])",
    rf"[\[<|【] *(?:[a-z_0-9]*:)?{_ANY_CASE_NAME} *[\]>|】]",  # nginx, Apache, Envoy, ClickHouse
    rf"(?:^{_TIMESTAMP}*|\t){_ANY_CASE_NAME}[:\t]",  # .NET, winston, Istio
    rf"^{_TIMESTAMP}*(?:- )?(?:info|debug|warn|warning|error|err|crit|fatal) ",
    rf"\.{_NAME}: |/{_NAME}\]",  # Monolog, Log4j's `[thread/LEVEL]`
    rf"{_B}(?:kern|user|daemon|auth|authpriv|cron|mail|syslog|local[0-7])\.(?i:{_NAME}){_B}",
    r"^[IWEF](?:[0-9]{4}|[0-9]{8}) ",  # klog, glog
    rf"^{_TIMESTAMP}+[DIWEF][ !/]|^[EF][!/]",  # MongoDB before 4.4, Telegraf, logcat
    rf"(?:^|: |\[){_NAME}/",  # Celery's `LEVEL/process`
    r"\[[DIWEFC](?:\]| [0-9]{4})",  # Beego, Tornado
    r"(?:LOG|DETAIL|HINT|STATEMENT|CONTEXT):  | LOG \[",  # PostgreSQL, NestJS
    # Redis. `#` is omitted: it marks errors and startup notices alike, so the message decides.
    r"^[0-9]+:[MSCX] [0-9A-Za-z ]+[0-9:.]+ [.*-] ",
)
# A level name that is part of the message. It is removed before `_HEADER_LEVEL` is applied.
_LEVEL_IN_MESSAGE = _join_patterns(
    rf"^{_TIMESTAMP}*[A-Z][a-z']+(?: [a-z']+)+ {_NAME}(?:$|[ ,.])",  # `Error fetching INFO from`
    rf"level (?:[a-z]+ )?(?:to|is) {_NAME}",
    rf"{_CJK_NAME}[ :\uff1a]*0 ?[个件]",  # a count of zero
    "^ALERT ",  # without a timestamp or delimiter, it usually introduces an alerting rule
)
# Any other level takes precedence over these. A relay's syslog priority often only reflects stdout
# or stderr, and Serilog's compact JSON omits the level if it is Information.
_DEFAULT_LEVEL = r'^<[0-9]{1,3}>|^\{"@t":'

_KEY_START = r"""(?:^|[ \t\n,;{\[(|"'])"""
_ASSIGNMENT = r"""["']? ?[=:] ?["']?"""
_LEVEL_VALUE = rf"{_ASSIGNMENT}(?:(?:(?i:{_NAME})|[DIWEF])[0-9]?{_B}|{_CJK_NAME})"
_LEVEL_FIELD = _join_patterns(
    rf"{_KEY_START}(?i-u:@?(?:log[._-]?)?(?:level|lvl?)(?:[._]?name)?|@l|l){_LEVEL_VALUE}",
    rf'"level": ?\{{[^{{}}]*"name{_LEVEL_VALUE}',  # Loguru
    rf"(?:^| )at=(?:error|warning|info){_B}",  # Heroku's router
    r'(?:"s": ?"|(?:^| )s=)[DIWEF][0-9]?(?:$|[" ])',  # MongoDB
)
# A number is a level only in a record. In `battery level=50`, the key follows plain text.
_LOGFMT_PREFIX = r'^(?:[A-Za-z0-9_.@-]+=(?:"[^"]*"|[^ "]*) +)*'
_NUMERIC_LEVEL_KEY = rf'(?:"level": ?"?|{_LOGFMT_PREFIX}(?:level|lvl)=)'
_NUMERIC_SEVERITY_KEY = rf'(?:"[sS]everity": ?"?|{_LOGFMT_PREFIX}severity=)'
_SEVERITY_FIELD = _join_patterns(
    rf"{_KEY_START}(?i-u:(?:error_)?sev(?:erity)?(?:_?text)?){_LEVEL_VALUE}",
    rf"{_NUMERIC_LEVEL_KEY}[1-6]0{_B}",  # pino, Bunyan
    rf"{_NUMERIC_SEVERITY_KEY}{_join_patterns(*LEVELS_BY_SEVERITY)}{_B}",
    rf"(?:(?i-u:severity_?number|levelno)|PRIORITY){_ASSIGNMENT}[0-9]+",
)
_ERROR_SEVERITIES = [number for number, name in LEVELS_BY_SEVERITY.items() if name == "ERROR"]
_NUMERIC_ERROR_LEVEL = _join_patterns(
    rf'(?:level|lvl)(?:": ?"?|=)[56]0{_B}',
    rf'everity(?:": ?"?|=){_join_patterns(*_ERROR_SEVERITIES)}{_B}',
    rf"(?i-u:severity_?number){_ASSIGNMENT}(?:1[7-9]|2[0-4]){_B}",  # OpenTelemetry
    rf"levelno{_ASSIGNMENT}[45]0{_B}",  # Python
    rf"PRIORITY{_ASSIGNMENT}[0-3]{_B}",  # journald
)
# These two are applied to the text that one of the level patterns matched.
_ERROR_LEVEL = _join_patterns(
    rf"(?:^|\P{{L}})(?:(?i:{_ERROR_NAMES})|{_CJK_ERROR_NAMES}|[EFC])\P{{L}}*$",
    rf"^<(?:{_SYSLOG_ERROR_PRIORITIES})>",
    _NUMERIC_ERROR_LEVEL,
)
_WARNING_LEVEL = (
    rf"(?:(?i:{_WARNING_NAMES})|{_CJK_WARNING_NAMES}|{_B}W)[^A-Za-z]*$|(?:level|lvl)[^a-z0-9]+40$"
)
# The value of a JSON field that is an object, nested up to three deep.
_NESTED_OBJECT = r'": ?\[?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}'

_METHOD = "(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|CONNECT)"
_CODE = "[1-5][0-9][0-9]"
_CODE_END = r"""(?:$|[ \t\n,;|"')\]}]|\.$)"""
_STATUS_KEY = r"(?i-u:[a-z_.-]*status(?:[._]?code)?|(?:[a-z_.]*(?:http|response|resp)[._]?)?code)"
# In each alternative, the status is the last number.
_STATUS = _join_patterns(
    _join_patterns(
        r'HTTP/[0-9.]+"?(?: from [^ ]+ -)? ',  # common log format, Envoy, chi
        rf'{_B}{_METHOD}"? +"?(?:/|https?:)[^ ]*(?: +(?:-|->|=>|\|))* +[(\[]?',  # morgan, ASP.NET
        rf"""{_KEY_START}{_STATUS_KEY}(?:{_ASSIGNMENT}| | code:? )""",
        r" (?:[+-]?[0-9]+/){4}[+-]?[0-9]+ ",  # HAProxy, after its five timers
        r"(?: (?:-1|[0-9]+\.[0-9]+)){3} ",  # AWS load balancers, after their three timers
        rf"{_B}(?:(?:responded|answered|returned)(?: [^ ]+)? with|responded|answered|HTTP) ",
    )
    + _CODE
    + _CODE_END,
    rf"{_B}returned {_CODE}(?:$|[,.;] | for | from )",
    rf"\| *{_CODE} *\| *[0-9.]+ ?[nµm]?s",  # Gin, Fiber
    rf"(?:^|[ \[]){_CODE}(?:\]:)? {_METHOD} /",  # Tornado, PHP
    rf"{_B}(?:Completed|Sent) {_CODE} (?:in |[A-Z][A-Za-z ]+ in )",  # Rails, Phoenix
    rf"{_B}50[0-4] (?:Internal Server Error|Bad Gateway|Service Unavailable|Gateway Time)",
)
# A number with a unit is not a status.
_QUANTITY = rf" {_CODE} (?:[nµm]?s|[kKM]?B|bytes){_B}"
# These two are applied to the text that `_STATUS` matched. Other 5xx numbers are not in use.
_SUCCESS_STATUS, _ERROR_STATUS = (
    rf"\| *{code} *\||(?:^|[^0-9]){code}[^0-9]*$"
    for code in ("[123][0-9][0-9]", "5(?:0[0-9]|1[01]|2[0-9]|30|9[89])")
)

_ENGLISH_WORDS = (
    "error|fatal|panic|panicked|traceback|failed|failure|exception|segfault|segmentation fault"
    "|core dumped|out of memory|uncaught|unhandled|cannot|can't|could not|couldn't|unable to"
    "|connection refused|connection reset|timed out|deadline exceeded|permission denied"
    "|no space left|crashed|crash report|terminate called|i/o timeout|handshake timeout"
    "|timeout exceeded|no route to host|no such host|network is unreachable|broken pipe"
)
_TRANSLATED_WORDS = (
    "fehler|fehlgeschlagen|ausnahme|erreur|échec|échoué|errore|fallito|erro|falha|falhou|falló"
    "|fallo|excepción|exceção|mislukt|fout|błąd|hata|chyba|virhe|lỗi|gagal|ошибка|сбой|не удалось"
    "|исключение|помилка|no se pudo|impossible de|impossibile|não foi possível"
    "|konnte nicht|hatas\u0131|başar\u0131s\u0131z"
)
_CJK_WORDS = "错误|錯誤|失败|失敗|异常|異常|出错|无法|無法|エラー|例外|오류|에러|실패|예외"
_WORD = f"(?:(?i-u:{_ENGLISH_WORDS})|(?i:{_TRANSLATED_WORDS}))"
_ERRNO = "(?:Errno::)?E(?:CONN[A-Z]+|TIMEDOUT|NOTFOUND|HOSTUNREACH|ADDRINUSE|NO(?:SPC|ENT)|ACCES)"
_EXCEPTION_CLASS = _join_patterns(
    rf"{_B}[A-Z][A-Za-z0-9]*(?:Error|Exception){_B}",
    r"(?:\.|::)(?:[Ee]xceptions?|[Ee]rrors?)(?:\.|::)[A-Z][A-Za-z]+:",
    rf"{_B}(?:UnhandledPromiseRejection|{_ERRNO}{_B})",
)
_ERROR_KEY = "(?i-u:error|err|exception|exc_info|stack_?trace|@x)"
_ERROR_KEY_SUFFIX = "(?i-u:[._]?(?:message|msg|type|kind|class|stack))?"
_ERROR_FIELD = (
    rf"{_KEY_START}{_ERROR_KEY}{_ERROR_KEY_SUFFIX}"
    r"""(?:=|": ?)(?:["'{\[]+ ?[^"'}\]]|[^0-9 \t\n"'{\[,-])"""
)
_STACK_TRACE = _join_patterns(
    r"Traceback \(most recent call last\)",
    r"\n[ \t]+at [^\n]*[(:]",
    r"goroutine [0-9]+ \[running\]",
    r"\n[A-Za-z0-9_.$]*(?:Error|Exception)(?:: |\n|$)",
    # Erlang and Elixir
    r"=(?:CRASH|ERROR|SUPERVISOR) REPORT=|crasher:[ \n]",
    r"\*\* (?:(?:Generic server|State machine) [^ ]+ terminating|\((?:EXIT|exit|stop)[ )])",
)
# The gRPC codes that OpenTelemetry's conventions treat as a server's error.
_GRPC_ERROR = (
    rf"(?i-u:grpc[._-]?(?:code|status)(?:_code)?){_ASSIGNMENT}"
    r"(?i-u:unknown|deadline_?exceeded|unimplemented|internal|unavailable|data_?loss)"
)
_IIS_ERROR = rf"^[0-9: -]+ [0-9.]+ {_METHOD} .* 5[0-9][0-9](?: [0-9]+){{3}}$"
_GELF_ERROR = rf'short_message.*"level": ?[0-3]{_B}|^[0-3] .*short_message='
_DNS_ERROR = '" SERVFAIL '  # CoreDNS' query log
# Counts whatever the level: request loggers write every outcome at INFO.
_ERROR_STRUCTURE = _join_patterns(
    _ERROR_FIELD, _STACK_TRACE, _GRPC_ERROR, _IIS_ERROR, _GELF_ERROR, _DNS_ERROR
)
# A warning is an error only if it states a cause, as in `call failed: connection refused`.
_ERROR_CAUSE = _join_patterns(_EXCEPTION_CLASS, rf'{_B}(?i-u:failed|error){_B}[^"=\n]*: [^ ]')
_ERROR_MESSAGE = _join_patterns(
    # The delimiters exclude identifiers and file names, such as `on-error` and `error.log`.
    rf"(?:^|[^\w./=?&-]){_WORD}(?:$|[^\w./=-]|\.+(?:$|\s))",
    rf"{_B}(?i-u:(?:status|result|outcome|type)=(?:error|fatal|failed|failure)){_B}",
    rf"[a-z]fehler{_B}",  # German compounds
    _CJK_WORDS,
    _EXCEPTION_CLASS,
)
_COUNTED_WORD = f"(?:(?i:errors?|err|failed|failures?|exception|fehler|erreurs?)|{_CJK_WORDS})"
_EMPTY_VALUE = _join_patterns(
    rf"""["']?(?:<nil>|(?i-u:null|nil|none|n/a|false|undefined|ok|success|0){_B})""",
    r"""''|""|"-"|\{\}|\[\]|\{ ?"message": ?(?:null|"")""",
    r'\{(?: ?"[A-Za-z_]+": ?(?:null|""|0|false|\[\]|\{\}),?)+ ?\}',  # a zero-valued struct
)
# Text that contains an error word and reports no error.
_NON_ERROR_TEXT = _join_patterns(
    rf"""(?:{_COUNTED_WORD}|{_ERROR_KEY}){_ERROR_KEY_SUFFIX}(?: ?=|["'] ?:) ?{_EMPTY_VALUE}""",
    # The boundary excludes `NullPointerException: null`, whose message is empty.
    rf"(?:{_B}{_COUNTED_WORD}|{_CJK_WORDS}) ?[:\uff1a] ?{_EMPTY_VALUE}",
    rf"{_B}(?i-u:0|no|zero|without|keine?|ohne|sans|aucune|sin|sem) {_COUNTED_WORD}",
    rf"(?:{_B}0 ?[个件]|无|没有|未发现){_COUNTED_WORD}",
    rf"(?:{_CJK_WORDS})(?:なし|はありません|[数率]| ?0{_B})",
    rf"{_B}(?i-u:(?:error|exception|failure) "
    rf"(?:rate|budget|count|handler|page|log|reporting|threshold|tracking)s?){_B}",
    r"level (?:[a-z]+ )?(?:to|is) [A-Za-z]+",  # `Setting log level to ERROR`
    r"""(?:https?:/|[ "=])/[^\s"]*""",  # a URL or a path
    r"(?:^| )--?[A-Za-z][^\s\"]*",  # a command-line option
)

# Matches every error line and few others, so that most lines are scanned only once.
_CANDIDATE = _join_patterns(
    rf"{_B}(?i-u:err|eror|fata|ftl|crit|crt|severe|d?pani|pnc|emerg|alert|fail)",
    "(?i-u:grpc[._-]?(?:code|status)|exc_info|stack_?trace)",
    f"(?i:schwerwiegend|grave|allvarlig|важно|паника)|{_CJK_ERROR_NAMES}|{_CJK_WORDS}",
    _WORD,
    _ERRNO,
    _NUMERIC_ERROR_LEVEL,
    rf"""[ =:|"'(\[]5[0-9][0-9]{_B}|^5[0-9][0-9] """,
    rf"""(?:^|[ \t=:"'\[])[EFC](?:{_B}|[0-9]{{4}}(?:[0-9]{{4}})? )""",
    r"^<[0-9]|@x|short_message|SERVFAIL|REPORT=|crasher:|\*\* |\n|\x1b",
    # The escaped forms of the above, inside Docker's envelope.
    r"\\u(?:001[bB]|003c[A-Z]|00[c-f]|0[1-9]|[1-9a-f])",
    r"""\\t|\\n[^"]|"(?:<|\\u003c)[0-9]|\\": ?(?:\\")?[0-9]{1,3}[,} \\]""",
)


def find_error_lines(lines: pl.Series) -> Bools:
    """Return a mask of the `lines` that report an error."""
    # A few very long lines can hold most of a log's bytes.
    has_long_lines = (lines.str.len_bytes() > MAX_SCANNED_CHARACTERS).any()
    heads = lines.str.head(MAX_SCANNED_CHARACTERS) if has_long_lines else lines
    is_candidate = heads.str.contains(_CANDIDATE).fill_null(False)
    is_error: Bools = is_candidate.to_numpy(writable=True)
    if is_error.any():
        is_error[is_error] = _classify_candidates(lines.filter(is_candidate))
    return is_error


def classify_statuses(texts: pl.Series) -> pl.Series:
    """Return whether each text's HTTP status is a server error, or null if it has no status."""
    return _extract_status(texts).str.contains(_ERROR_STATUS)


def _extract_status(texts: pl.Series) -> pl.Series:
    return texts.str.replace_all(_QUANTITY, " ").str.extract(_STATUS, 0)


def _classify_candidates(lines: pl.Series) -> Bools:
    texts = (
        docker_logs.unwrap_docker_logs(lines)
        .str.head(MAX_SCANNED_CHARACTERS)
        .str.replace_all(_ANSI_COLOR, "")
    )
    level = _extract_level(texts)
    has_error_level = level.str.contains(_ERROR_LEVEL).fill_null(False)
    is_error: Bools = has_error_level.to_numpy(writable=True)
    if not is_error.all():
        is_error[~is_error] = _classify_content(
            texts.filter(~has_error_level), level.filter(~has_error_level)
        )
    return is_error


def _extract_level(texts: pl.Series) -> pl.Series:
    """Return the text that declares each line's level, or null if the line declares none."""
    header = texts.str.head(_MAX_HEADER_CHARACTERS).str.extract(r'^[^"\n]*', 0)
    level = header.str.replace(_LEVEL_IN_MESSAGE, "").str.extract(_HEADER_LEVEL, 0)
    if not level.has_nulls():
        return level
    # A record's top-level fields take precedence over those of a nested object.
    top_level = texts.str.replace_all(_NESTED_OBJECT, '":{}')
    for source, pattern in (
        (top_level, _LEVEL_FIELD),
        (top_level, _SEVERITY_FIELD),
        (texts, _LEVEL_FIELD),
        (texts, _SEVERITY_FIELD),
        (texts, _DEFAULT_LEVEL),
    ):
        rows = level.is_null().arg_true()
        if len(rows):
            level = level.scatter(rows, source.gather(rows).str.extract(pattern, 0))
    return level


def _classify_content(texts: pl.Series, level: pl.Series) -> Bools:
    """Classify lines whose `level` is null or below error."""
    status = _extract_status(texts).fill_null("")
    message = texts.str.replace_all(_NON_ERROR_TEXT, " _ ")
    is_unclassified = level.is_null() & ~status.str.contains(_SUCCESS_STATUS)
    is_warning = level.str.contains(_WARNING_LEVEL).fill_null(False)
    is_error = (
        status.str.contains(_ERROR_STATUS)
        | message.str.contains(_ERROR_STRUCTURE)
        | _match_rows(message, is_warning, _ERROR_CAUSE)
        | _match_rows(message, is_unclassified, _ERROR_MESSAGE)
    )
    return is_error.to_numpy()


def _match_rows(texts: pl.Series, row_mask: pl.Series, pattern: str) -> pl.Series:
    """Return `row_mask & texts.str.contains(pattern)` without scanning the other rows."""
    if not row_mask.any():
        return row_mask
    matches = texts.filter(row_mask).str.contains(pattern)
    return row_mask.clone().scatter(row_mask.arg_true(), matches)
