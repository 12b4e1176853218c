"""Classifies the name of a field, header, variable or option by how secret its value is."""

import re
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby


class KeyKind(Enum):
    PASSWORD = auto()  # any value is secret, even a dictionary word or a short number
    AUTHORIZATION = auto()  # the value may be a scheme followed by credentials
    COOKIE = auto()  # the value may be a list of pairs
    TOKEN = auto()  # the value is secret unless it is a count, a port or an error message
    AMBIGUOUS = auto()  # the value is secret only if it appears generated
    METADATA = auto()  # describes a secret (its name, type or expiry) and is not one
    OTHER = auto()


# Each list is an alternation of literals, in lower case.
_PASSWORD_WORDS = (
    "password|passwd|passphrase|passcode|passwort|passord|kennwort|contraseña|contrasena|senha"
    "|wachtwoord|hasło|haslo|lösenord|losenord|salasana|adgangskode|jelszó|jelszo|heslo|şifre|sifre"
    "|parola|de passe|de_passe|de-passe|depasse|kata sandi|kata_sandi|requirepass|masterauth"
    "|mnemonic|пароль|密码|密碼|口令|パスワード|暗証番号|비밀번호|암호|סיסמה|khẩu|المرور"
)
_TOKEN_WORDS = (
    "token|secret|credential|creds|signature|jeton|geheimnis|segredo"
    "|otp_seed|otp-seed|otpseed|mfa_seed|wallet_seed|seed_phrase|seedphrase"
    "|токен|секрет|令牌|密钥|秘钥|金鑰|トークン|シークレット|토큰"
)
_SHORT_PASSWORDS = "pass|pwd|pw|psw|pswd|passw|mdp|clave|cvv|cvc|pin|otp|ssn"
_SHORT_TOKENS = "jwt|psk|bearer|pat|sas"
_CARD = (
    "cardnumber|card_number|card-number|card number|cardnum|card_num|cardno|card_no|ccnumber"
    "|cc_number|ccnum|cc_num|creditcard|credit_card"
)

# Every key that `classify_key` classifies as secret contains one of these stems.
STRONG_STEMS = f"{_PASSWORD_WORDS}|{_TOKEN_WORDS}|authorization|authorisation|cookie"
SHORT_STEMS = f"{_SHORT_PASSWORDS}|{_SHORT_TOKENS}|{_CARD}"
AMBIGUOUS_STEMS = (
    "key|code|session|sess|sid|sig|auth|salt|pepper|hmac|ticket|assertion|verifier|license|licence"
    "|csrf|xsrf|samlresponse|ключ"
)
KEY_QUALIFIERS = (
    "api|app|application|access|account|secret|private|priv|client|signing|sign|encryption|encrypt"
    "|enc|decryption|crypto|licen[cs]e|master|auth|hmac|subscription|shared|session|admin|service"
    "|consumer|aes|ssh|tls|jwt|webhook|deploy|sdk|write|unseal|recovery|functions|integration"
)
CODE_QUALIFIERS = "auth|authorization|verification|reset|access|recovery|security|mfa|sms|backup"

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_SUFFIXES = (
    "(?:_(?:values?|val|hash|digest|plain|plaintext|text|raw|confirm|confirmation|again|repeat|base|b"
    "|encoded|encrypted|hex|pem|data|string|str|header|old|new|bytes|json|v))*"
)
_KINDS = {
    KeyKind.PASSWORD: (
        rf"(?:{_PASSWORD_WORDS})s?|_(?:{_CARD}"
        rf"|(?:{CODE_QUALIFIERS}|pin|otp)_code"
        rf"|(?:db|admin|user|smtp|store|key|root|bind|redis|pg|ssh|mysql|new|old|t)?"
        rf"(?:{_SHORT_PASSWORDS}))"
    ),
    KeyKind.AUTHORIZATION: "authori[sz]ation",
    KeyKind.COOKIE: "cookies?",
    KeyKind.TOKEN: (
        rf"(?:{_TOKEN_WORDS})[so]?|_(?:jwt|psk|bearer)|sess(?:ion)?_?id"
        rf"|(?:{KEY_QUALIFIERS})_?keys?|connect_sid"
    ),
    KeyKind.METADATA: (
        "_(?:names?|namespace|ids?|uid|ref|file|path|dir|url|uri|endpoint|host|port|type"
        "|kind|method"
        "|mode|length|len|size|count|total|ttl|age|at|in|exp|expiry|expires|expiration|timeout|time"
        "|seconds|ms|version|enabled|required|valid|status|error|err|reason|message|msg|policy|user"
        "|username|scopes?|roles?|issuer|provider|service|server|impl|controller|filter|handler"
        "|manager|exception|class|alg|algorithm|domain|source|go|py|js|java|rs|rb|cs|arn|optional)"
        "|_(?:cache|partition|primary|foreign|sort|routing|idempotency|public|object|row|shard|lock"
        "|group|message|dedup)_keys?"
    ),
    KeyKind.AMBIGUOUS: (
        rf"(?:keys?|_code|auth|_(?:{AMBIGUOUS_STEMS}|{_SHORT_TOKENS})|session|authentication)"
        rf"|(?:{_PASSWORD_WORDS}|{_TOKEN_WORDS}|api_?key)_.*"
    ),
}
_KIND_PATTERNS = [(kind, re.compile(rf"(?:{end}){_SUFFIXES}\Z")) for kind, end in _KINDS.items()]
_ERROR_CODE = re.compile(r"_(?:error|err|status|exit|response|reason|result|product)_code\Z")
_SECRET_VARIABLE = re.compile(r"_(?:password|secret|token|api_key)_|_key\Z")


def build_stem_pattern(stems: str) -> str:
    """Return the alternation `stems` grouped by first character, which `re` matches faster."""
    groups = groupby(sorted(stems.split("|"), reverse=True), key=lambda stem: stem[0])
    return "|".join(f"{first}(?:{'|'.join(s[1:] for s in group)})" for first, group in groups)


@lru_cache(maxsize=4096)
def classify_key(key: str) -> KeyKind:
    """Classify `key` by its last word: `db_password` is PASSWORD, `password_file` is METADATA."""
    name = "_" + "_".join(_WORDS.findall(key)).lower()
    if _ERROR_CODE.search(name):
        return KeyKind.METADATA
    kind = next((kind for kind, pattern in _KIND_PATTERNS if pattern.search(name)), KeyKind.OTHER)
    is_variable = key.isupper() and "_" in key
    if kind is KeyKind.AMBIGUOUS and is_variable and _SECRET_VARIABLE.search(name):
        return KeyKind.TOKEN
    return kind
