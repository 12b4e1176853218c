"""Parses the value that follows a secret's key, and decides which parts of it are secret."""

import re

from cclh.utils.masking import randomness
from cclh.utils.masking.detector import MASK, Span
from cclh.utils.masking.keys import KeyKind, classify_key

_MIN_GENERATED_LENGTH = 8  # a guess: shorter values of `key=` or `code=` are mostly enumerations
_MAX_GENERATED_WORD_FRACTION = 0.6  # a guess, above the limit for tokens that have no key
_MAX_PROSE_WORD_LENGTH = 14  # a guess, from `authentication`
_MAX_CONTAINER_LENGTH = 8192  # a guess: an unclosed bracket masks no further than this

OPENING_QUOTE = re.compile(r"""(?:[bur]|@|<<)?(\\*+)(["'`])""")
_QUOTES = {quote: re.compile(rf"(?<!\\)(\\*+){quote}") for quote in "\"'`"}
_CONTAINER_TOKEN = re.compile(
    r"""(?P<mask>\[masked\])|(?P<open>[\[{(])|(?P<close>[\]})])|(?P<quote>b?(?<!\\)\\*+["'])"""
    r"""|(?P<bare>[^\s\[\]{}(),:="'\\]++(?:==?(?=[\s,\]})]))?)"""
)
_IS_KEY = re.compile(r"\s{0,8}[:=]|[\[{(]")
# Passwords contain punctuation, so it ends a value only before another field or a space.
_BARE = re.compile(
    r"""(?:[^\s",;&)}\]'\\<\uff0c\u3002]++|[,;&](?![\w.-]{1,64}=|\w{1,64}:)"""
    r"""(?![,;)}\]'\\]{0,8}+(?:[\s"]|\Z))"""
    r"""|[)}\]'\\](?![,;)}\]'\\]{0,8}+(?:[\s"]|\Z))|\](?<=\[masked\])|<(?!/))++"""
)
_KEYWORDS = re.compile(
    r"(?i:null|nil|none|true|false|yes|no|not|undefined|empty|missing|invalid|expired|required"
    r"|incorrect|wrong|denied|failed|error|unauthorized|forbidden|timeout|too|must|cannot|unable"
    r"|connection|context|unknown|extra|field|input|eof|ok|success|valid|enabled|disabled|unset"
    r"|present|absent|revoked|mismatch|unexpected|permission|redacted|filtered|hidden|bearer|n/a"
    r"|string|[*x]+)[.:!]?|<[a-z ]+>?|\[(?i:redacted|filtered|hidden)\]?"
    r"|\$\{[\w.]+\}?|[?]|\$[0-9]|%[sv]"
    # The status codes of gRPC, Kubernetes and cloud APIs: `NotFound`, `PERMISSION_DENIED`.
    r"|(?:(?:[A-Z][a-z]{1,15}|[A-Z]{2,15}_){0,4}(?=[A-Z])(?i:not_?found|denied|exceeded|exists"
    r"|exhausted|unavailable|unauthenticated|timeout|expired|failed|failure|refused|conflict)"
    r"|Invalid(?:[A-Z][a-z]{1,15}){1,4})[.:]?"
)
# Words that describe a secret's state or continue a sentence, as in `the password is weak`.
_DESCRIPTION_WORDS = re.compile(
    r"(?i:[a-z]{2,}(?:ed|ing|ly|able|ible)|a|an|the|also|now|still|already|always|never|very|either"
    r"|about|at|in|on|for|from|of|to|by|as|out|over|under|below|above|that|this|one|being|been|set"
    r"|reset|sent|kept|read|found|given|shown|known|taken|written|made|lost|stolen|forgotten|broken"
    r"|chosen|left|due|weak|strong|short|long|shorter|longer|less|more|older|old|new|bad|good|fine"
    r"|correct|right|same|equal|identical|different|similar|blank|optional|mandatory|necessary"
    r"|default|temporary|secure|insecure|safe|unsafe|common|simple|complex|plain|plaintext|case"
    r"|case-sensitive|active|inactive|current|stale|ready|done|okay|corrupt|illegal|incomplete"
    r"|successful|unsuccessful|obsolete|sufficient|insufficient|numeric)[.:!]?"
)
_NUMBER = re.compile(r"[0-9]{1,5}(?:\.[0-9]+)?(?:[nµm]?s|[mh%])?(?:[/:].*|[.)]*)")
_LOCATION = re.compile(r"[a-z]+://.*|(?:/[a-z0-9._-]+)+/?:?|[0-9.]{7,15}(?::[0-9]+)?:?")
_ERROR_PREFIX = re.compile(r"[a-z][a-z0-9/._]{0,23}:|[\w.$]*(?:Error|Exception):?|i/o")
_FAILURE = re.compile(r"(?i:fail|error|cannot|can't|unable|could ?n)[^=\n]*\Z")
_FAILED_OPERATION = re.compile(
    r"(?i:(?:failed to|unable to|cannot|could not) \w+ (?:\w+ )?)\w+: \Z"
)
_NEXT_WORD = re.compile(r""" (?:[A-Za-z]++(?![=\w])|\\*"|\.?/[\w.])""")
_FAILURE_CAUSE = re.compile(
    r"(?: [^\s=]{1,64}){0,3}? (?i:time(?:d )?out|refused|unavailable|unreachable|exceeded|no such"
    r"|not found|reset by|broken pipe|permission denied)\b"
)
_PATH_END = re.compile(r"""/[\w.-]{1,64}\\*"?: \Z""")
_WORDS_ONLY = re.compile(r"[A-Za-z]{1,32}(?:[-_./][A-Za-z]{1,32}){0,8}[.:]?")
_TOKEN_CHARACTERS = re.compile(r"[\w+/=.~%:!#$^*|-]+")
_RESOURCE_NAME = re.compile(r"[a-z0-9]{1,15}(?:[-/.:_][a-z0-9]{1,15})+")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_PARAMETER = r"""[\w-]++=(?:\\*+"[^"]{0,2048}"|[^\s,"\\]++)"""
_CREDENTIALS = re.compile(
    rf"""(?:[A-Za-z][A-Za-z0-9-]{{1,23}}+|\[masked\](?= \S{{16}})) ++(?:{_PARAMETER}"""
    rf"""(?:, ?{_PARAMETER})*+"""
    r"""|(?P<token>[^\s"'\\,;\]})]++))"""
)
_KNOWN_SCHEME = re.compile(r"(?i:bearer|basic|token|apikey|negotiate|ntlm|bot|oauth|key|ssws) ")
_COOKIES = re.compile(r"""[\w.-]++=(?:"[^\s";]++"|[^\s";\\]*+)(?:; *+[^\s";\\]++)*+""")


def parse_quoted(text: str, opening: re.Match[str]) -> tuple[Span, int]:
    """Return the content span of the string at `opening`, and the index after its closing quote.

    A quote in JSON inside JSON has 1 backslash, then 3, then 7. The closing quote has as many as
    the opening one, after any escaped backslashes of its own depth.
    """
    start, depth = opening.end(), len(opening[1])
    for quote in _QUOTES[opening[2]].finditer(text, start):
        count = len(quote[1])
        if count < depth or count % (2 * depth + 2) == depth:
            return (start, quote.end() - 1 - min(count, depth)), quote.end()
    line_end = text.find("\n", start)
    end = len(text) if line_end < 0 else line_end
    return (start, end), end


def find_bare_end(text: str, start: int) -> int:
    """Return the end index of the unquoted value at `start`."""
    match = _BARE.match(text, start)
    return match.end() if match else start


def find_header_end(text: str, start: int, kind: KeyKind) -> int | None:
    """Return the end index of a multi-word Authorization or Cookie value at `start`, or None."""
    if kind is KeyKind.COOKIE:
        match = _COOKIES.match(text, start)
        return match.end() if match else None
    match = _CREDENTIALS.match(text, start)
    if not match:
        return None
    token = match["token"]
    if _KNOWN_SCHEME.match(text, start) and kind is not KeyKind.PASSWORD:
        is_prose = token and (_KEYWORDS.fullmatch(token) or re.fullmatch("[a-z]{1,4}", token))
        return None if is_prose else match.end()
    if kind is not KeyKind.AUTHORIZATION or _KEYWORDS.fullmatch(match[0].split()[0]):
        return None
    is_prose = token and _is_words(token) and len(token) <= _MAX_PROSE_WORD_LENGTH
    return None if is_prose else match.end()


def parse_container(text: str, start: int, kind: KeyKind) -> tuple[list[Span], int]:
    """Return the spans of secret scalars in the list or record at `start`, and its end index."""
    spans: list[Span] = []
    index, scalar_kind = start, kind
    enclosing_kinds: list[KeyKind] = []
    while token := _CONTAINER_TOKEN.search(text, index, start + _MAX_CONTAINER_LENGTH):
        index, span = token.end(), token.span()
        if token["open"]:
            enclosing_kinds.append(scalar_kind)
        elif token["close"]:
            enclosing_kinds.pop()
            if not enclosing_kinds:
                break
            scalar_kind = enclosing_kinds[-1]
        elif not token["mask"]:
            if token["quote"] and (opening := OPENING_QUOTE.match(text, token.start())):
                span, index = parse_quoted(text, opening)
            scalar = text[span[0] : span[1]]
            if _IS_KEY.match(text, index) and (token["quote"] or _WORDS_ONLY.fullmatch(scalar)):
                key_kind = classify_key(scalar[-64:])
                is_inherited = key_kind is KeyKind.OTHER or kind is KeyKind.COOKIE
                scalar_kind = enclosing_kinds[-1] if is_inherited else key_kind
            elif is_secret(scalar, scalar_kind):
                spans.append(span)
    return spans, max(index, start + 1)


def is_secret(value: str, kind: KeyKind) -> bool:
    """Whether `value` must be masked when it is assigned to a key of `kind`."""
    if not value or value == MASK or kind in (KeyKind.METADATA, KeyKind.OTHER):
        return False
    if kind is KeyKind.AMBIGUOUS:
        return is_generated(value)
    if _KEYWORDS.fullmatch(value):
        return False
    return kind is KeyKind.PASSWORD or not (_NUMBER.fullmatch(value) or _LOCATION.fullmatch(value))


def is_generated(value: str) -> bool:
    """Whether `value` is a UUID, long hexadecimal text or a token with few words."""
    if len(value) < _MIN_GENERATED_LENGTH or not _TOKEN_CHARACTERS.fullmatch(value):
        return False
    if _UUID.fullmatch(value) or re.fullmatch("[0-9a-f]{16,}", value):
        return True
    if _RESOURCE_NAME.fullmatch(value) or _LOCATION.fullmatch(value) or _UUID.search(value):
        return False
    if re.fullmatch(r"[A-Z_]{1,19}|[a-z]{1,15}|[0-9.:TZ-]+|[A-Z]{1,8}[_-]?[0-9]{1,8}", value):
        return False
    return randomness.compute_word_fraction(value) <= _MAX_GENERATED_WORD_FRACTION


def is_description(value: str) -> bool:
    """Whether `value` is a word such as `weak` or `expired`, which describes a secret."""
    return bool(_KEYWORDS.fullmatch(value) or _DESCRIPTION_WORDS.fullmatch(value))


def is_uuid(value: str) -> bool:
    return _UUID.fullmatch(value) is not None


def is_error_message(text: str, span: Span, kind: KeyKind) -> bool:
    """Whether the bare value after `key: ` continues a sentence, as in `get token: dial tcp`."""
    start, end = span
    value, prefix = text[start:end], text[max(start - 80, 0) : start]
    has_next_word = _NEXT_WORD.match(text, end) is not None
    if _ERROR_PREFIX.fullmatch(value):
        return True
    if kind is KeyKind.PASSWORD:
        has_error_context = (
            _FAILED_OPERATION.search(prefix)
            or _PATH_END.search(prefix)
            or _FAILURE_CAUSE.match(text, end)
        )
        return has_next_word and _is_words(value) and bool(has_error_context)
    return _is_words(value) and (has_next_word or bool(_FAILURE.search(prefix)))


def _is_words(value: str) -> bool:
    if not _WORDS_ONLY.fullmatch(value):
        return False
    is_short = len(value) < 12 and (value[1:].islower() or value.isupper() or len(value) == 1)
    return is_short or randomness.compute_word_fraction(value) > _MAX_GENERATED_WORD_FRACTION
