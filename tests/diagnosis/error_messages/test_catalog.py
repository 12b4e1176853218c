import random

import polars as pl
import pytest

from cclh.diagnosis.error_messages.catalog import load_catalog
from cclh.diagnosis.error_messages.error_addresses import find_error_address
from cclh.diagnosis.error_messages.pattern_set import PatternSet, split_alternatives
from cclh.errors import InputError

# Each line is `REASON TECHNOLOGY MESSAGE`; `-` is none.
MESSAGES = r"""
AuthenticationFailed PostgreSQL pq: password authentication failed for user "app"
AuthenticationFailed PostgreSQL Npgsql.PostgresException: 28000: no pg_hba.conf entry for host "h"
PermissionDenied PostgreSQL PG::InsufficientPrivilege: ERROR:  permission denied for table orders
ConnectionLimitReached PostgreSQL PSQLException: FATAL: sorry, too many clients already
DependencyReadOnly PostgreSQL ERROR: cannot execute INSERT in a read-only transaction
DependencyTimeout PostgreSQL LockNotAvailable: canceling statement due to lock timeout
AuthenticationFailed MySQL Error 1045 (28000): Access denied for user 'a'@'h' (using password: YES)
PermissionDenied MySQL Access denied for user 'a'@'%' to database 'shop'
ConnectionLimitReached MySQL User 'a' has exceeded the 'max_user_connections' resource
DependencyReadOnly MySQL The MySQL server is running with the --super-read-only option
DependencyTimeout MySQL Lock wait timeout exceeded; try restarting transaction
AuthenticationFailed Redis redis.exceptions.AuthenticationError: Authentication required.
AuthenticationFailed Redis ReplyError: WRONGPASS invalid username-password pair
DependencyReadOnly Redis ReadOnlyError: You can't write against a read only replica.
DependencyOutOfMemory Redis OOM command not allowed when used memory > 'maxmemory'.
ConnectionLimitReached Redis ERR max number of clients reached
DependencyTimeout Redis redis.exceptions.TimeoutError: Timeout reading from cache:6379
AuthenticationFailed MongoDB pymongo.errors.OperationFailure: Authentication failed., full error
PermissionDenied MongoDB MongoServerError: not authorized on shop to execute command { find: "a" }
DependencyReadOnly MongoDB (NotWritablePrimary) not primary
PermissionDenied Kafka TopicAuthorizationException: Not authorized to access topics: [orders]
AuthenticationFailed Kafka KafkaJSSASLAuthenticationError: SASL PLAIN authentication failed: x
AuthenticationFailed RabbitMQ Exception (403) Reason: "username or password not allowed"
PermissionDenied RabbitMQ ACCESS_REFUSED - access to queue 'q' in vhost '/' refused for user 'u'
CertificateInvalid - tls: failed to verify certificate: x509: certificate has expired
CertificateInvalid - [SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed
CertificateInvalid - SSLHandshakeException: PKIX path building failed
RateLimited - requests.exceptions.HTTPError: 429 Client Error: Too Many Requests for url: http://a/
RateLimited - AxiosError: Request failed with status code 429
PermissionDenied - Grpc.Core.RpcException: Status(StatusCode="PermissionDenied", Detail="")
DependencyTimeout - rpc error: code = DeadlineExceeded desc = context deadline exceeded
DependencyTimeout - (110: Connection timed out) while reading response header from upstream
ConnectionTimedOut - upstream timed out (110: Connection timed out) while connecting to upstream
DNSFailure - dial tcp: lookup db on 10.0.0.9:53: read udp 10.1.0.4:4->10.0.0.9:53: i/o timeout
DNSFailure - java.net.UnknownHostException: db: Temporary failure in name resolution
HostNotFound - Error: getaddrinfo ENOTFOUND db
ConnectionRefused - Error: connect ECONNREFUSED 10.0.0.4:5432
PortConflict - listen tcp :8080: bind: address already in use
VolumePermissionDenied - mkdir: cannot create directory '/data/db': Permission denied
VolumePermissionDenied - open /data/wal: permission denied
VolumePermissionDenied - Can't open or create append-only dir appendonlydir: Permission denied
VolumeFull - could not extend file "base/5/1": No space left on device
- - 10.0.0.1 - - [08/Jan/2027:11:27:31 +0000] "GET /a HTTP/1.1" 429 12 "-" "curl"
- - INFO:     10.0.0.1:5000 - "POST /login HTTP/1.1" 401 Unauthorized
- - WARN authentication failed for alice: wrong password
- - ResourceExhausted desc = grpc: received message larger than max (5 vs. 4)
- - INFO connectTimeout=5 ReadTimeout=30
""".strip().splitlines()


@pytest.mark.parametrize("row", MESSAGES)
def test_messages_have_their_reason_and_technology(row):
    reason, technology, message = row.split(" ", 2)
    (match,) = load_catalog().match_texts([message])
    actual = (match.entry.reason, match.entry.technology or "-") if match else ("-", "-")
    assert actual == (reason, technology)


def test_many_texts_match_like_single_ones():
    catalog, texts = load_catalog(), [row.split(" ", 2)[2] for row in MESSAGES]
    expected = [catalog.match_texts([text])[0] for text in texts]
    assert catalog.match_texts(texts * 10) == expected * 10
    candidates = catalog.find_candidates(pl.Series(texts))
    assert all(
        is_candidate for is_candidate, match in zip(candidates, expected, strict=True) if match
    )


def test_every_builtin_pattern_is_valid_and_has_a_selective_literal():
    for entry in load_catalog().entries:
        assert entry.technology is None or load_catalog().get_technology(entry)
        for pattern in entry.patterns:
            assert not pl.Series([""]).str.contains(pattern).item()
            assert all(len(item.literal) >= 6 for item in split_alternatives(pattern)), pattern


def test_the_literal_prefilter_never_changes_the_result():
    generator = random.Random(0)
    atoms = [
        "a",
        "b",
        "ab",
        r"\.",
        "[ab]",
        "(?:a|b)",
        ".",
        r"\d",
        "[[:alpha:]|]",
        "(?i:A)",
        r"\x61",
    ]
    suffixes = ["", "", "", "?", "*", "+", "{0,2}", "+?", "|a"]
    texts = ["".join(generator.choices("ab.1|", k=6)) for _ in range(40)]
    for _ in range(150):
        pattern = "b" + "".join(
            generator.choice(atoms) + generator.choice(suffixes) for _ in range(3)
        )
        expected = pl.Series(texts).str.contains(pattern).arg_true().to_list()
        assert sorted(PatternSet([pattern]).match_texts(texts)) == expected, pattern


def test_a_users_entries_precede_the_builtin_ones(tmp_path):
    (path := tmp_path / "errors.yaml").write_text(
        "technologies: [{name: Ledger, ports: [7000]}]\n"
        "errors:\n"
        "- {reason: RateLimited, technology: Ledger, patterns: ['(?i)ledger: .*too many']}\n"
    )
    catalog = load_catalog(path)
    custom, builtin = catalog.match_texts(["LEDGER: Too many connections", "Too many connections"])
    assert catalog.get_technology(custom.entry).ports == (7000,)
    assert (custom.entry.reason, builtin.entry.reason) == ("RateLimited", "ConnectionLimitReached")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("errors: [{reason: Slow, patterns: [a]}]", "errors.0.reason: .*one of Authentication"),
        ("errors: [{reason: RateLimited}]", "errors.0.patterns: Field required"),
        ("errors: [{reason: RateLimited, patterns: ['(a']}]", "patterns.0: .*unclosed group"),
        ("errors: [{reason: RateLimited, patterns: ['(?=a)']}]", "patterns.0: .*look-around"),
        ("errors: [{reason: RateLimited, patterns: ['a|']}]", "matches the empty string"),
        ("errors: [{reason: RateLimited, technology: X, patterns: [a]}]", "'X' is not one of"),
        ("error: []", "error: Extra inputs"),
        ("", "expected one YAML document, found 0"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_cause(tmp_path, text, expected):
    (path := tmp_path / "errors.yaml").write_text(text)
    with pytest.raises(InputError, match=expected):
        load_catalog(path)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('client: 10.1.0.2, upstream: "http://10.0.0.4:8000/a", host: "web"', "10.0.0.4:8000"),
        ('connection to server at "db" (10.0.0.4), port 5432 failed', "db:5432"),
        ("HTTPSConnectionPool(host='pay.example', port=443): Read timed out.", "pay.example:443"),
        (r'"err":"Get \"https://user:pw@pay.example/v1\": x509: expired"', "pay.example"),
        ("lookup db on 10.0.0.9:53: read udp 10.1.0.4:4->10.0.0.9:53: i/o timeout", "db"),
        ("read tcp 10.1.0.4:4000->10.0.0.7:6379: i/o timeout", "10.0.0.7:6379"),
        ("Error 111 connecting to cache:6379. Connection refused.", "cache:6379"),
        ("Connection refused: cart/10.0.0.4:8080", "cart:8080"),
        ("java.net.UnknownHostException: db: Name or service not known", "db"),
        ("Access denied for user 'a'@'10.1.0.4' (Background: https://docs.example/e)", None),
        ("at com.zaxxer.hikari.pool.HikariPool.getConnection (HikariPool.java:112)", None),
    ],
)
def test_the_address_is_that_of_the_dependency(line, expected):
    address = find_error_address(line)
    assert (address and address.authority) == expected
