"""Tests of the exact output of `mask_text`."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.utils import masking

# Tokens are concatenated, so that secret scanners do not flag this file.
JWT = ".".join(["eyJ" + "hbGciOiJIUzI1NiJ9", "eyJzdWIiOiIxIn0", "c2lnbmF0dXJl"])
KEY_BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2
KEY = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{KEY_BODY}\n-----END RSA PRIVATE KEY-----"
MASKED_CASES = [
    ("password=hunter2 user=bob", "password=# user=bob"),
    ("DB_PASSWORD=p@ss,w;rd&x, retrying", "DB_PASSWORD=#, retrying"),
    ("login password: swordfish for bob", "login password: # for bob"),
    ("dbPass=abc masterKey=def password_plain=ghi", "dbPass=# masterKey=# password_plain=#"),
    ('{"secretValue":"abc","token_value":"def"}', '{"secretValue":"#","token_value":"#"}'),
    ("GET /in?next=%2Fa%3Ftoken%3Dabc&n=1", "GET /in?next=%2Fa%3Ftoken%3D#&n=1"),
    ("POST a.webhook.office.com/webhookb2/1-a@2-b/In/c", "POST a.webhook.office.com/webhookb2/#"),
    ("POST api.telegram.org/bot12:Ab-c/send", "POST api.telegram.org/bot#/send"),
    ("secret: swordfish", "secret: #"),
    ("secret=my-long-phrase", "secret=#"),
    ("the password is swordfish", "the password is #"),
    ("admin password was set to swordfish by bob", "admin password was set to # by bob"),
    ("secret (hunter2) is weak", "secret (#) is weak"),
    ('{password,<<"abc">>}', '{password,<<"#">>}'),
    (
        "INSERT INTO u (user, password, n) VALUES ('a,b', 'it''s', 1), (f(1, 2), md5('pw'), 2)",
        "INSERT INTO u (user, password, n) VALUES ('a,b', '#', 1), (f(1, 2), md5('#'), 2)",
    ),
    ("insert into u (pin, name) values (1234, 'a')", "insert into u (pin, name) values (#, 'a')"),
    ("INSERT INTO u (password) VALUES ('cut of", "INSERT INTO u (password) VALUES ('#"),
    ("GET /a?token=abc&password=def&page=2 200", "GET /a?token=#&password=#&page=2 200"),
    ("Server=db;Pwd=abc;Database=x", "Server=db;Pwd=#;Database=x"),
    ('{"apiKey": "a b \\" c", "n": 1}', '{"apiKey": "#", "n": 1}'),
    ('{"password":123456,"n":1}', '{"password":"#","n":1}'),
    ('{"m":"{\\"client_secret\\":\\"a b\\"}"}', '{"m":"{\\"client_secret\\":\\"#\\"}"}'),
    ('{"msg":"using token=abc"}', '{"msg":"using token=#"}'),
    ("{'password': b'a b', 'n': 1}", "{'password': b'#', 'n': 1}"),
    ('password="cut off in the mid', 'password="#'),
    ("User(password=abc, id=4)", "User(password=#, id=4)"),
    ("X-Api-Key: 0123abcd", "X-Api-Key: #"),
    ("aws_secret_access_key = abc/def+ghi", "aws_secret_access_key = #"),
    ("\x1b[36mpassword\x1b[0m=abc ok", "\x1b[36mpassword\x1b[0m=# ok"),
    ("Authorization: Basic dXNlcjpwYXNz failed", "Authorization: # failed"),
    ('"Authorization":["Bearer abcdef"]', '"Authorization":["#"]'),
    ("sent bearer abc.def-1 upstream", "sent bearer # upstream"),
    ("Cookie: a=1; sid=2 status=200", "Cookie: # status=200"),
    ("dial postgres://app:p@ss@db:5432/x failed", "dial postgres://#@db:5432/x failed"),
    ("redis://:a/b#c@cache.shop.svc:6379", "redis://#@cache.shop.svc:6379"),
    ("open app:abc@tcp(db:3306)/x", "open #@tcp(db:3306)/x"),
    ("run --db-password abc --port 1", "run --db-password # --port 1"),
    ("ALTER USER a PASSWORD 'a b';", "ALTER USER a PASSWORD '#';"),
    ("login with password hunter22 failed", "login with password # failed"),
    ("user ann password hunter2", "user ann password #"),
    ("bearer OPAQUEVALUE with token abcdef123", "bearer # with token #"),
    ("SECRET_KEY_BASE=abc passwordHash=$2a$10$x", "SECRET_KEY_BASE=# passwordHash=#"),
    ('{"name":"DB_PASSWORD","value":"a b"}', '{"name":"DB_PASSWORD","value":"#"}'),
    ("ran curl -sS -u admin:abc http://db", "ran curl -sS -u # http://db"),
    ("<password>abc</password>", "<password>#</password>"),
    (f"rejected {JWT} at 3", "rejected # at 3"),
    ("id AKIA" + "ABCDEFGH12345678", "id #"),
    ("with ghp" + "_" + "a1" * 18, "with #"),
    ("with xoxb" + "-1234-5678-abcd", "with #"),
    ("POST https://hooks.slack.com/services/T0/B0/x", "POST https://hooks.slack.com/services/#"),
    (f"loaded {KEY} ok", "loaded # ok"),
    (KEY_BODY, "#"),
    ("mail to Ann.Lee+x@mail.example.co.uk bounced", "mail to # bounced"),
    ("GET http://shop:80/users/ann@example.com", "GET http://shop:80/users/#"),
    ("GET /find?email=ann%40example.com&n=1", "GET /find?email=#&n=1"),
]
NON_SECRET_TEXTS = [
    "trace_id=4bf92f3577b34da6a3ce929d0e0e4736 order 550e8400-e29b-41d4-a716-446655440000",
    "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    "pulled shop/cart@sha256:9f86d081884c7d659a2feaa0c55ad015 in 1.2s",
    "at grpc@v1.50.0/server.go:12, io.netty@4.1.Final, Cart@1a2b3c4d",
    "failed to refresh token: dial tcp 10.0.0.1:443: connection refused",
    "invalid password: too short",
    "token: expired",
    "prometheus.password: Extra inputs are not permitted",
    'password authentication failed for user "app"',
    'MountVolume.SetUp failed: secret "db-2" not found',
    "Bearer token is missing; Basic authentication failed",
    'max_tokens=100 token=null password="" bypass=1 pass=3 PWD=/srv',
    '{"auth": {"user": 4}, "token": true}',
    "GET http://cart.shop.svc:8080/items?key=4 took 1500 ms",
    "task-0123456789abcdefghijklmn on disk-7",
]


@pytest.mark.parametrize(("text", "expected"), MASKED_CASES)
def test_mask_text_masks_secret_and_preserves_context(text, expected):
    masked = masking.mask_text(text)
    assert masked == expected.replace("#", masking.MASK)
    assert masking.mask_text(masked) == masked
    assert masking.mask_series(pl.Series([text])).item() == masked


@pytest.mark.parametrize("text", NON_SECRET_TEXTS)
def test_mask_text_preserves_ids_numbers_and_errors(text):
    assert masking.mask_text(text) == text


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([text for text, _ in MASKED_CASES] + NON_SECRET_TEXTS) | st.text(),
        max_size=4,
    ),
    st.sampled_from([" ", ", ", "\n"]),
)
def test_mask_text_is_idempotent(parts, separator):
    masked = masking.mask_text(separator.join(parts))
    assert masking.mask_text(masked) == masked


@given(
    st.sampled_from(
        ["password={}", '"token": "{}"', "amqp://u:{}@mq/", "Authorization: Bearer {}"]
    ),
    st.text("abcXYZ019-_.+=!$%", max_size=12),
    st.sampled_from(NON_SECRET_TEXTS),
)
def test_mask_text_masks_any_value_of_secret_key(form, noise, context):
    text = f"{context} {form.format(noise + 'PLANTED' + noise)} {context}"
    assert "PLANTED" not in masking.mask_text(text)


def test_date_and_dashes_of_a_log_header_do_not_select_a_row():
    lines = ["2026-03-13 20:22:19.228  INFO 1 --- [main] started", "4111 1111 1111 1111"]
    assert masking.engine._select_candidate_rows(pl.Series(lines)).to_list() == [1]
