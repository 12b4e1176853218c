"""Finds secrets by their position in a URL or a command line, or by a vendor's format.

Each pattern's last matched group is the secret. Every repetition is possessive, bounded or starts
at a token boundary, which keeps Python's backtracking linear.
"""

import re
from collections.abc import Iterator

from cclh.utils.masking.detector import BOUNDARY, Detector, Span, build_literal_pattern


def _build_detector(coarse_prefilter: str, prefilter: str, *patterns: str) -> Detector:
    compiled = [re.compile(pattern) for pattern in patterns]

    def find_spans(text: str) -> Iterator[Span]:
        for pattern in compiled:
            for match in pattern.finditer(text):
                yield match.span(match.lastindex or 0)

    return Detector(coarse_prefilter, prefilter, find_spans)


_NOT_EMAIL = r"(?:service|socket|slice|scope|timer|target|png|jpe?g|svg|webp|gif|js|css)\b"
_LETTER = r"A-Za-z\u00c0-\u024f\u0400-\u04ff"
_USER_INFO = _build_detector(
    r"@|%40|%2540|\\u0040|&#64;",
    r"[^\s\"](?:@|%40|%2540|\\u0040|&#64;)[^\s\"]",
    # In an HTTP URL, an @ after `host:port/` belongs to the path.
    r"""://([^\s/?#"<>]{1,512}|[^\s/:@"<>\[]{0,128}:[0-9]*+[^\s/?#"<>@,;][^\s"<>@]{0,512})@""",
    r"""://(?<!http://)(?<!https://)([^\s/:@"<>\[]{0,128}:[^\s"<>@?]{1,512})@""",
    r"""(?<![\w.-])([\w.-]{1,64}+:(?!//)[^\s"]{1,256})@(?:tcp|unix)\(""",  # Go's MySQL driver
    r"""(?<![\w./:-])([\w.-]{1,64}+:[^\s"/@=,]{1,256}+)@(?!sha[0-9])[A-Za-z0-9.-]++"""
    r"""(?::[0-9]{2}|/)""",
    r"""(?:jdbc:oracle:\w++:|\b(?:sqlplus|expdp|impdp|rman) (?:-\w++ )?)([\w$]++/[^\s@]{1,256})@""",
)
_EMAIL = re.compile(
    # A module's version (netty@4.1.Final) and a Java object's hash are not domains.
    rf"(?<![{_LETTER}0-9_.+-])[{_LETTER}0-9_.+-]{{1,128}}+@(?!"
    rf"(?=[a-f]*[0-9])[0-9a-f]{{6,8}}\.[a-z]+[A-Z(])"
    rf"(?:[{_LETTER}0-9-]{{1,63}}+\.){{0,8}}"
    rf"(?:[0-9]*+[{_LETTER}][{_LETTER}0-9-]{{0,62}}+|[0-9]{{3,}}+)"
    rf"\.(?!{_NOT_EMAIL})[{_LETTER}]{{2,24}}+"
)


def _find_addresses(text: str) -> Iterator[Span]:
    if "@" not in text:
        return
    user_info = list(_USER_INFO.find_spans(text))
    # `git@host` is the fixed SSH user of a Git remote.
    yield from ((start, end) for start, end in user_info if text[start:end] != "git")
    # `password@host.name` is not an e-mail address, and a diagnosis may need its host.
    ends = {end for _, end in user_info}
    for match in _EMAIL.finditer(text):
        if text.index("@", match.start()) not in ends and not match[0].startswith("git@"):
            yield match.span()


_ADDRESSES = _USER_INFO._replace(find_spans=_find_addresses)

_WEBHOOK_PATHS = (
    r"hooks\.slack\.com/[a-z]{1,16}/|discord(?:app)?\.com/api/webhooks/|office\.com/webhook(?:b2)?/"
    r"|hooks\.zapier\.com/hooks/catch/|open-apis/bot/v2/hook/|events\.pagerduty\.com/integration/"
    r"|hc-ping\.com/|infura\.io/v3/|ifttt\.com/[a-z_/]{1,64}/key/"
)
_PREFIXES = (
    "ghp_|gho_|ghu_|ghs_|ghr_|github_pat_|glpat-|glrt-|gldt-|glptt-|glcbt-|glsa_|glc_|hvs.|hvb."
    "|hvr.|ya29.|AIza|whsec_|GOCSPX-|dop_v1_|doo_v1_|dor_v1_|shpat_|shpca_|shppa_|shpss_|sq0atp-"
    "|sq0csp-|pypi-Ag|dckr_pat_|lin_api_|sntrys_|sntryu_|NRAK-|PMAK-|xkeysib-|rubygems_|sbp_|pul-"
    "|pplx-|sk-or-v1-|dp.pt.|dp.st.|AGE-SECRET-KEY-"
)
_PREFIX_PATTERN = _PREFIXES.replace(".", r"\.")
# One of these occurs in each webhook URL, and in each format that has no entry in `_PREFIXES`.
_FORMAT_MARKERS = (
    "hook|pagerduty|hc-ping|infura|ifttt|telegram|eyJ|AKIA|ASIA|sk-|npm_|hf_|dapi|xox|xapp-|k_live_"
    "|k_test_|SG.|key-"
)
_FORMATS = "|".join(
    (
        r"eyJ[A-Za-z0-9_-]{6,}\.[A-Za-z0-9_.-]{4,}[A-Za-z0-9_-]",  # JWT
        r"(?:AKIA|ASIA)[0-9A-Z]{16}",
        rf"(?:{_PREFIX_PATTERN})[A-Za-z0-9_-]{{16,}}",
        r"(?:sk-|npm_|hf_|dapi)[A-Za-z0-9]{16,}",
        r"(?:xox[a-z]-|xapp-|[sr]k_(?:live|test)_|sk-(?:proj|ant|live|test)-)[A-Za-z0-9_-]{8,}",
        r"SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}",
        r"(?:SK|key-)[0-9a-f]{32}",  # Twilio, Mailgun
        r"\$(?:2[abxy]|argon2(?:id|i|d)|apr1|[156y])\$[A-Za-z0-9./$=,+]{20,}",  # password hashes
    )
)
_VENDOR_FORMATS = _build_detector(
    build_literal_pattern(f"{_PREFIXES}|{_FORMAT_MARKERS}".split("|"))
    + r"|SK[0-9a-f]|\$[0-9a-z]+\$|-us[0-9]",
    rf"{_WEBHOOK_PATHS}|api\.telegram\.org|eyJ|A[KS]IA|{_PREFIX_PATTERN}|{BOUNDARY}sk-|npm_"
    rf"|hf_|dapi[0-9a-f]"
    r"|xox[a-z]-|xapp-|k_(?:live|test)_|SG\.|(?:SK|key-)[0-9a-f]{8}|\$[0-9a-z]+\$[A-Za-z0-9]"
    r"|[0-9a-f]{4}-us[0-9]",
    rf"(?:{_WEBHOOK_PATHS})([A-Za-z0-9/@_-]+)",
    r"api\.telegram\.org/(?:file/)?bot([0-9]++:[A-Za-z0-9_-]+)",
    rf"(?<![A-Za-z0-9_-])(?:{_FORMATS}|[0-9a-f]{{32}}-us[0-9]{{1,2}}\b)",
)

_ARGUMENT = r"""(?:\\*+"([^"\\\n]++)|'([^'\n]++)|([^\s"'\\-][^\s"\\]*+))"""
_GAP = r"""(?:\\*+["'])?(?:,? ++|,|=)"""  # between arguments, in a shell line or an argv array
_PASSWORD_OPTIONS = {
    r"mongo(?:sh|dump|restore|export|import)?|sshpass|cqlsh|rabbitmqadmin|cypher-shell"
    r"|(?:docker|podman|az|oc|cf|helm registry) login": "-p",
    r"(?:redis|valkey|keydb)-(?:cli|benchmark)": "-a",
    r"ldap(?:search|add|modify|delete|whoami|passwd)": "-w",
    r"sqlcmd|bcp|mosquitto_[ps]ub|ipmitool|unzip": "-P",
    r"openssl": "-k",
}
_MYSQL = r"(?:mysql|mariadb)[a-z-]{0,8}"
_SAME_COMMAND = r"""[ "',](?:[^\n|;]{0,300}?[ "'])??"""
_COMMANDS = _build_detector(
    r"""[ "']--?[a-zA-Z]|(AUTH|IDENTIFIED |identified |add_user |chpasswd)""",
    rf"(?:{'|'.join(_PASSWORD_OPTIONS)}|{_MYSQL}|curl|smbclient|htpasswd)[ \"'\\][^\n]*-[a-zA-Z]"
    r"|(?i-u:identified (?:by|with))|AUTH[ \"'\\]|\"auth\\*\" |add_user |change_password "
    r"|-stdin|-user[ =]|chpasswd|PASS ",
    *(
        rf"\b(?:{command}){_SAME_COMMAND}{option}(?:{_GAP})?+{_ARGUMENT}"
        for command, option in _PASSWORD_OPTIONS.items()
    ),
    rf"""\b{_MYSQL}{_SAME_COMMAND}-p(?!["'][,\]]){_ARGUMENT}""",
    rf"""\bcurl{_SAME_COMMAND}(?:-[a-zA-Z]{{0,3}}[uU]|--(?:proxy-)?user)(?:{_GAP})?+\\*+["']?"""
    r"""([^\s"':]*+:[^\s"'\\]*+)""",
    r"""--user[ =]["']?([A-Za-z][\w.-]*+:[^\s"'\\]{6,}+)""",
    rf"""\bsmbclient{_SAME_COMMAND}-U ?["']?[^\s%]{{1,64}}%([^\s"']++)""",
    rf"\bhtpasswd -[a-zA-Z]{{0,4}}b[a-zA-Z]{{0,4}} (?:\S{{1,256}} ){{1,2}}{_ARGUMENT}",
    rf"\b(?:add_user|change_password) \S{{1,64}} {_ARGUMENT}",
    rf"\becho (?:-n )?{_ARGUMENT}[\"']? ?\|[^\n|]{{0,200}}?(?:password-stdin|chpasswd)",
    rf"(?i:\bidentified (?:with \S{{1,64}} )?(?:by|as)(?: password)?) ++(?![a-z]++ ){_ARGUMENT}",
    # Redis: `AUTH [user] password`. An SMTP mechanism or a lower-case word is not a password.
    r"""\bAUTH (?:PLAIN |LOGIN |[a-z][a-z_-]{0,31} )?+(?=[^\s"']{6})(?![A-Z]?[a-z]++\b[ :,.]"""
    r"""|[A-Z_-]++\b|[<\[]|\w++=[^\s=])(?<!failed )(?<!error )([^\s"'\\]++)""",
    r"""(?:\A|(?<=["']))AUTH ([a-z]{6,}+)(?<!failed)(?<!required)(?=["'\\]|\Z)""",
    r"""(?i:"auth)\\*+" (?:\\*+"[^"]{1,64}" )?\\*+"([^"\\]++)""",  # MONITOR output
    r"""(?:\A|[>"'] ?|ommand: )PASS (?![a-z]++[/.]|Test)([^\s"'\\]++)(?=["'\\\r\n]|\Z)""",  # FTP
)

_SCHEMES = _build_detector(
    "(Bearer|bearer|BEARER|Basic )|Basic%20",
    r"(?i-u:bearer)(?:[ +]|%20)|Basic(?: |%20)[A-Za-z0-9+/]{6}",
    r"\b(?i:bearer)[ +]++(?!realm=|error=|scope=)"
    r"((?:[A-Za-z]*+[0-9_~+/=-]|[A-Za-z]++\.\w|[A-Za-z][a-z]*+[A-Z]|[a-z]{16})[\w.~+/=-]*+)",
    r"\bBasic ++(?![A-Z][a-z]{3})([A-Za-z0-9+/]{6}[a-z+/]*+[A-Z0-9=][A-Za-z0-9+/=]*+)",
)

# Hexadecimal text is normally an id. In these positions of an HTTP request it is a credential.
_HEXADECIMAL = r"(?:[0-9a-fA-F]{20,}+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?![\w-])"
_SECRET_PATH_WORDS = "password|reset|token|magic-link|-email|invite|invitation|activation|apikey"
_ID_HEADER_WORDS = (
    "id\\b|trace|span|request|correlation|transaction|hash|sum|digest|md5|sha|tag|version|revision"
    "|commit|build|cache|idempotency|fingerprint|tenant|user|node|instance"
)
_HTTP_PREFILTER = (
    rf"(?:{_SECRET_PATH_WORDS}|Password|Token)(?:[_-][a-z]+)?/|app_?(?:id|Id)=|APPID="
    rf"""|{BOUNDARY}[Xx]-[A-Za-z-]+[\\"']*[:=][ \\"'\[]*[0-9a-f]{{4}}"""
)
_HTTP_CREDENTIALS = _build_detector(
    _HTTP_PREFILTER,
    _HTTP_PREFILTER,
    rf"(?:{_SECRET_PATH_WORDS}|Password|Token)(?:[_-][a-z]{{1,16}})?/(?:\w{{1,8}}/)?"
    rf"((?:[a-z0-9]{{1,7}}-)?{_HEXADECIMAL})",
    r"[?&](?i:app_?id)=([0-9a-f]{32})\b",  # OpenWeatherMap, Open Exchange Rates
    rf"""\b[Xx]-(?![A-Za-z-]{{0,64}}?(?i:{_ID_HEADER_WORDS}))[A-Za-z-]{{1,64}}+[\\"']*+[:=]"""
    r"""[ \\"'\[]*+([0-9a-f]{32,}+)(?![\w-])""",
)

DETECTORS = (_ADDRESSES, _VENDOR_FORMATS, _COMMANDS, _SCHEMES, _HTTP_CREDENTIALS)
