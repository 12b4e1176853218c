"""Finds values that a key marks as secret, in JSON, YAML, XML, logfmt, reprs and sentences.

The text is scanned, not parsed, so a record may be truncated, prefixed or nested in a string.
"""

import re
from collections.abc import Iterator

from cclh.utils.masking import keys, values
from cclh.utils.masking.detector import BOUNDARY, MASK, Detector, Span, build_word_pattern
from cclh.utils.masking.keys import KeyKind

_MAX_KEY_LENGTH = 64
_STEM = re.compile(
    keys.build_stem_pattern(f"{keys.STRONG_STEMS}|{keys.SHORT_STEMS}|{keys.AMBIGUOUS_STEMS}")
)
_KEY_END = re.compile(r"(?:[a-z0-9_-]++|\.(?=\w))*+")
_REVERSED_KEY_START = re.compile(r"[A-Za-z0-9_.-]*+")
_QUALIFIER = re.compile(rf"(?i:\b(?:{keys.KEY_QUALIFIERS}|{keys.CODE_QUALIFIERS})) \Z")
_CONNECTORS = "(?:is|was) set to|is|was|to|set to|provided|received|supplied|used|ist|es|est"
_QUOTE = r"""(?:\\*+["'])?+"""
_SEPARATOR = re.compile(
    # A name and its value as sibling fields: a container's environment, OTLP attributes.
    rf"""(?P<sibling>(?:</\w++>|{_QUOTE},?)\s{{0,40}}+<?{_QUOTE}(?i:"""
    rf"""(?:parameter)?values?){_QUOTE} ?[:=>]\s?)"""
    # The body of a multipart form field follows its headers and an empty line.
    rf"|(?P<form>{_QUOTE}(?:\r?\n(?i:content-)[^\r\n]{{1,128}}+){{0,3}}+\r?\n\r?\n)"
    r"|(?P<leader> ?\.{4,200}+ ?:? *+)"  # a dot-aligned configuration dump
    # The key may be an Erlang binary, `<<"key">>`, or have an ordinal, `Unseal Key 1:`.
    rf"""|(?P<assign>(?:\\*+">>| #?[0-9]{{1,2}}(?=:\s)|{_QUOTE})\]?[ \t]{{0,40}}+"""
    r"(?:=>|:=|->|===?|=|:(?!:)|\uff1a)[ \t]*+)"
    r"""|(?P<tuple>(?:\\*+">>)?, ?(?=(?:<<)?\\*+"))"""  # Erlang and Elixir
    r"""|(?P<element>\\*+["']>|(?: [^<>]{1,256})?>)(?=[^<]{0,4096}</"""
    r"""|\s*+<!\[CDATA)\s*+(?:<!\[CDATA\[)?"""
    r"""|(?P<pair>\\*+["'], ?(?=\[?b?\\*+["'])|\((?=\\*+["']))"""
    rf"|(?P<space>[ \t]++(?:(?:{_CONNECTORS}|for \S{{1,64}}(?: is)?):? ++)?|[为是は] ?)"
)
_REVERSED_SIBLING = re.compile(
    r"""(?i:value)\\*+"?[:=] ?(\\*+)(")(?=[^"]{1,4096}",? ?\\*+"?(?i:name"""
    r"""|key)\\*+"?[:=] ?\\*+"([\w.-]{1,64}))"""
)
_WRAPPER = re.compile(
    r"(?:Some|Optional|Secret\w{0,6}|String|\[\]string|\[\]byte|map|&?[A-Z][a-z]++"
    r"(?:[A-Z][a-z]++)*+(?: (?=\{))?)?"
    r"(?=[\[{(])"
)
_BLOCK_SCALAR = re.compile(
    r"(?:[|>][+-]?)?\r?\n([ \t]++)(?:- )?(?![\w.-]++:\s|at )(\S.*+(?:\n\1\S.*+)*+)"
)
_CLOSED_CONTAINER = re.compile(r"""[\[{(](?:\s|b?\\*["']|[^\n]{0,512}?[\]})](?![\w!@#$%^*]))""")
_IS_FIELD_NAME = re.compile(r" ?[:=]")
_COUNT_KEY = re.compile(r"(?i:tokens|secrets|keys|cookies|passwords|credentials)\Z")
# Kubernetes' messages name a Secret, or a key of one, in this way.
_NAME_KEY = re.compile("Secret|secret key")
_KUBERNETES_NAME = re.compile(r"[a-z]+(?:[-/][a-z]+)+(?:-[a-z0-9]{1,5})?|[A-Z]+(?:_[A-Z]+)+")
_NAME_WITH_PURPOSE = re.compile(r"[a-z-]+(?:/[a-z0-9-]+|-(?:credentials|creds|tls|certs?))")
_NAMESPACE_FIELD = re.compile(r"""\b(?:namespace|ns)\\*+"?[=:]""")
_MAX_CONTEXT_LENGTH = 200  # a guess: how far from a Secret's name its namespace field can be
_SYNTAX_ERROR = re.compile(r"(?i:unexpected|unrecognized|illegal|expected) \Z")
_JVM_DESCRIPTOR = re.compile(r"\(?(?:\[*+(?:[BCDFIJSZ]|L[\w/$]++;))*+(?:\)[\[BCDFIJLSVZ]|(?<=;))")
_TUPLE_START = re.compile(r"""\{(?::|<<\\*+")?\Z""")
_FORM_FIELD_START = re.compile(r"""(?i:form-data); ?name=(?:\\*+")?\Z""")
_FORM_VALUE = re.compile(r"""(?!--)[^\r\n"]*+""")
_COPULA = re.compile(r" (?:is|was|(?:is |was )?set to):? +")
_DIRECTIVE = re.compile(r"--?[a-z][\w.-]*|requirepass|masterauth")
_HAS_SYMBOL_OR_DIGIT = re.compile(r"(?=.*[A-Za-z]).*[0-9!@#$%^*]")
_AMBIGUOUS_PASSWORD_KEYS = frozenset(("pass", "pw", "pwd", "pin", "oldpwd"))


def find_assigned_values(text: str) -> Iterator[Span]:
    """Yield the span of each value in `text` whose key classifies it as secret."""
    lowered = text.replace("İ", "I").lower()  # the only letter whose lower case is longer
    index = 0
    while stem := _STEM.search(lowered, index):
        index = (_KEY_END.match(lowered, stem.end()) or stem).end()
        separator = _SEPARATOR.match(text, index)
        if separator is None:
            continue
        start = _find_key_start(text, stem)
        key = text[start:index][-_MAX_KEY_LENGTH:]
        kind = keys.classify_key(key)
        if kind not in (KeyKind.METADATA, KeyKind.OTHER):
            spans, end = _parse_value(text, start, key, kind, separator)
            yield from spans
            index = max(index, end)
    if "alue" in text:
        for match in _REVERSED_SIBLING.finditer(text):
            span, _ = values.parse_quoted(text, match)
            if values.is_secret(text[span[0] : span[1]], keys.classify_key(match[3])):
                yield span


def _find_key_start(text: str, stem: re.Match[str]) -> int:
    before = text[max(stem.start() - _MAX_KEY_LENGTH, 0) : stem.start()]
    head = _REVERSED_KEY_START.match(before[::-1])
    start = stem.start() - (head.end() if head else 0)
    if stem[0] in ("key", "code") and (word := _QUALIFIER.search(text, max(start - 16, 0), start)):
        start = word.start()  # `API key: …`
    return start


def _parse_value(
    text: str, key_start: int, key: str, kind: KeyKind, separator: re.Match[str]
) -> tuple[list[Span], int]:
    """Return the secret spans after `separator`, and the index at which scanning continues."""
    start, syntax = separator.end(), separator.lastgroup
    is_sentence = syntax == "space" and not _DIRECTIVE.fullmatch(key)
    if syntax == "element":
        end = text.find("]]>" if separator[0].endswith("[") else "<", start, start + 4097)
        is_tag = text[key_start - 1 : key_start] in ("<", ":", '"', "'")
        if is_tag and end > start:
            value = text[start:end].rstrip()
            return ([(start, start + len(value))] if values.is_secret(value, kind) else []), end
        return [], 0
    prefix = text[max(key_start - _MAX_KEY_LENGTH, 0) : key_start]
    if syntax == "form":
        body = _FORM_VALUE.match(text, start)
        if body and _FORM_FIELD_START.search(prefix) and values.is_secret(body[0], kind):
            return [body.span()], body.end()
        return [], 0
    if syntax == "tuple" and not _TUPLE_START.search(prefix):
        return [], 0
    if key.lower().endswith("signature") and _JVM_DESCRIPTOR.match(text, start):
        return [], 0
    if opening := values.OPENING_QUOTE.match(text, start):
        span, end = values.parse_quoted(text, opening)
        is_field_name = syntax == "pair" and _IS_FIELD_NAME.match(text, end)
        # `"msg":"enter password: ","next":…` has a closing quote here.
        is_closing = text[span[0] : span[0] + 2] in (',"', ", ", ",\\", "}", "}\n")
        value = text[span[0] : span[1]]
        if is_field_name or is_closing or _is_syntax_token_or_secret_name(text, span, key, prefix):
            return [], 0
        if not _is_quoted_secret(value, key, kind, separator):
            return [], 0
        return [span], end
    if syntax != "space":
        if block := _BLOCK_SCALAR.match(text, start):
            return ([block.span(2)], block.end()) if values.is_secret(block[2], kind) else ([], 0)
        wrapper = _WRAPPER.match(text, start)
        # 0.2.0 stored some headers with only their scheme masked.
        is_masked = text.startswith(MASK, start)
        if wrapper and not is_masked and _CLOSED_CONTAINER.match(text, wrapper.end()):
            if key == "auth" and text.startswith("(", start):  # requests' (user, password)
                kind = KeyKind.TOKEN
            return values.parse_container(text, wrapper.end(), kind)
    if not is_sentence and (end := values.find_header_end(text, start, kind) or 0):
        return [(start, end)], end
    end = values.find_bare_end(text, start)
    value = text[start:end]
    if _is_syntax_token_or_secret_name(text, (start, end), key, prefix):
        is_secret = False
    elif syntax == "leader" or (kind is KeyKind.PASSWORD and _COPULA.fullmatch(separator[0])):
        is_secret = _is_bare_secret(value, key, kind, separator[0]) and not (
            values.is_description(value) or text.startswith(" than ", end)
        )
    elif is_sentence and kind is KeyKind.PASSWORD and separator[0].endswith(": "):
        # `password for admin: …` assigns, unless a sentence follows.
        is_last_word = text[end : end + 1] != " "
        is_secret = _is_secret_in_sentence(value, key, kind) or (
            is_last_word and values.is_secret(value, kind)
        )
    elif is_sentence:
        if value[:1] in ("[", "(") and not value.startswith(MASK):  # `password [value] rejected`
            start, value = start + 1, value[1:]
            # After `secret`, a bare word may be a Secret's name. One in brackets is a value.
            key = "token" if key.lower() == "secret" else key
        is_secret = _is_secret_in_sentence(value, key, kind)
    elif syntax == "space":
        is_secret = not value.startswith("-") and _is_bare_secret(value, key, kind, separator[0])
    else:
        is_secret = _is_bare_secret(value, key, kind, separator[0]) and not (
            separator[0].lstrip('\\"') == ": " and values.is_error_message(text, (start, end), kind)
        )
    if is_secret:
        return [(start, end)], end
    # A short value may hold another key, as in `auth=token=…`. Skipping most of a long one
    # keeps the scan linear.
    return [], end - 4 * _MAX_KEY_LENGTH


def _is_syntax_token_or_secret_name(text: str, span: Span, key: str, prefix: str) -> bool:
    """Whether the value at `span` is a parser's token or the name of a Kubernetes Secret.

    `prefix` is the text before `key`.
    """
    start, end = span
    value = text[start:end]
    if key.lower() == "token":
        return bool(_SYNTAX_ERROR.search(prefix)) and not values.is_generated(value)
    if key.lower() != "secret" or not _KUBERNETES_NAME.fullmatch(value):
        return False
    context = text[max(start - _MAX_CONTEXT_LENGTH, 0) : end + _MAX_CONTEXT_LENGTH]
    return bool(_NAME_WITH_PURPOSE.fullmatch(value) or _NAMESPACE_FIELD.search(context))


def _is_quoted_secret(value: str, key: str, kind: KeyKind, separator: re.Match[str]) -> bool:
    if separator.lastgroup == "space" and not _DIRECTIVE.fullmatch(key):
        # Kubernetes quotes names: `secret "db" not found`.
        if kind is not KeyKind.PASSWORD or "for" in separator[0]:
            return _is_secret_in_sentence(value, key, kind)
    elif separator.lastgroup == "pair" and re.fullmatch("[a-z_]{1,8}", value):
        # A list of field names: `["password", "email"]`.
        return kind is KeyKind.PASSWORD and separator[0] == "("
    return values.is_secret(value, kind) and not _is_record_id(value, key)


def _is_bare_secret(value: str, key: str, kind: KeyKind, separator: str) -> bool:
    if key.lower() in _AMBIGUOUS_PASSWORD_KEYS:
        # A test count, a hardware pin, a working directory or the name of a passed test.
        is_directory = key.endswith("PWD") or key == "pwd"
        if re.fullmatch(r"[0-9]{1,3}|Test[A-Z_].*", value) or (is_directory and value[:1] == "/"):
            return False
    if _NAME_KEY.fullmatch(key) and _KUBERNETES_NAME.fullmatch(value) and separator == ": ":
        return False
    if _COUNT_KEY.search(key) and value.isdigit():
        return False
    return values.is_secret(value, kind) and not _is_record_id(value, key)


def _is_record_id(value: str, key: str) -> bool:
    return key.lower() in ("key", "keys", "ticket") and values.is_uuid(value)


def _is_secret_in_sentence(value: str, key: str, kind: KeyKind) -> bool:
    """Whether `value`, which follows `key` after a space, is a secret and not a word or field."""
    if "=" in value.rstrip("=") or value[:1] in "([{<" or _is_record_id(value, key):
        return False
    if values.is_generated(value.rstrip(".:")):
        return True
    if kind is KeyKind.AMBIGUOUS or not values.is_secret(value, KeyKind.TOKEN):
        return False
    is_password = kind is KeyKind.PASSWORD and key.lower() not in _AMBIGUOUS_PASSWORD_KEYS
    if is_password:
        return bool(_HAS_SYMBOL_OR_DIGIT.match(value[:64]))
    is_token = key.lower().endswith(("token", "key"))
    return is_token and bool(re.fullmatch(r"[A-Za-z]+[0-9]\w{2,}|[A-Za-z]{6,}[0-9]+", value))


_ESCAPE = r"%[0-9A-Fa-f]{2}|\\+u00|\\x22|&[a-z#]|\x1b"
_ASSIGNS = (
    rf"""(?:[\\"'\]]*[ \t]*(?:[=:\uff1a]|->)|[\\"']*>|\\*["'],|\([\\"']|{_ESCAPE}"""
    r"""|\.\.\.\.|, ?[<\\"]|[\\"]*(?:[\r\n]|\\[rn])"""
    rf"""|[\\"',]*(?:\s|\\n|</[a-zA-Z]+>)*[<\\"']*(?i-u:value))"""
)
_UNUSUAL_WORD = (
    rf"[ \t]+(?:(?:{_CONNECTORS}|for \S+(?: is)?):? +)?(?:[A-Z]?[a-z]*[^a-z\s,.]|[a-z]{{16}})"
    r"| (?:is|was|set to) | \.\.\.\."
)
_GENERATED = r"[A-Za-z+/_.~%:-]*(?:[0-9][A-Za-z]|[A-Za-z][0-9]|[a-z][A-Z])[A-Za-z0-9+/_.~%-]{3}"
_ESCAPED_STEM = r"\\u(5bc6|30d1|043f|041f|be44|4ee4)"  # the first letter of a non-Latin stem
_FREQUENT_STEMS = "key|code|session|auth|sessionid|sessid|authentication"
# Excludes a following lower-case word, as in `session closed`, unless it is a connector.
_NOT_PROSE = rf"""(?:[^a-z ]| (?:[^a-z]|[a-z]+[^a-z ,."]|[a-z]{{16}}|(?:{_CONNECTORS}|for) ))"""
DETECTOR = Detector(
    rf"(?i-u:passw|token|secret)|{build_word_pattern(keys.STRONG_STEMS.split('|'))}|{_ESCAPED_STEM}"
    rf"|{build_word_pattern(keys.SHORT_STEMS.split('|'))}s?[^a-z]"
    rf"|{build_word_pattern(_FREQUENT_STEMS.split('|'))}s?{_NOT_PROSE}"
    rf"""|{build_word_pattern(keys.AMBIGUOUS_STEMS.split("|"))}[\\"']*[=:%]""",
    rf"(?:(?i:{keys.STRONG_STEMS})[A-Za-z0-9_.-]*|(?i-u:"
    rf"(?:{keys.KEY_QUALIFIERS})[ _.-]?keys?[a-z0-9_-]*"
    rf"|(?:{keys.CODE_QUALIFIERS})[ _-]?code|sess(?:ion)?[_-]?id|\.sid"
    rf"|(?:{keys.SHORT_STEMS})[0-9]?)|_KEY)"
    rf"(?:{_ASSIGNS}|{_UNUSUAL_WORD}|[为是は]| [a-zA-Z:]+=)"
    rf"|(?:(?:{BOUNDARY}|-)-[a-z-]*(?:pass[a-z]*|pwd|token|secret|key)|requirepass|masterauth) "
    rf"|{_ESCAPED_STEM}"
    rf"""|[nN]ame\\*"?[:=] ?\\*"[A-Za-z_.-]*(?i-u:password|secret|token|key)"""
    rf"|(?:(?i-u:key|code|sess(?:ion)?|auth|authentication)|(?:{BOUNDARY}|_)"
    rf"(?i:{keys.AMBIGUOUS_STEMS})"
    r"|Salt|Hmac|Ticket|Assertion|Verifier|Sid)(?:s|[_-]?[dD]ata)?"
    rf"(?:[\\\"'\] \t]*[=:,> ][\\\"'\[ \t>]*(?:[0-9]*{_GENERATED}|[{{(])|{_ESCAPE})",
    find_assigned_values,
)
