import random
import string

import pytest

from cclh.snapshot.objects.addresses import find_addresses, format_addresses

NGINX = """
upstream api { server api:8000 max_fails=3; }
server {
    listen 8080;
    server_name shop.example.com;
    # proxy_pass http://legacy:9000;
    location / { proxy_pass http://web.shop.svc.cluster.local:3000/v1/; }
    location ~ php { fastcgi_pass php:9000; }
}
"""
SPRING = """
server:
  port: 8080
spring:
  redis:
    port: 6380
    password: host=hunter2
    host: cache
  datasource:
    url: jdbc:mysql://${DB_HOST:mysql}:${DB_PORT:3306}/shop?password=x
  kafka:
    bootstrap-servers:
      - kafka-0.kafka:9092
      - "kafka-1.kafka:9092"
"""
CASES = [
    ("", "postgresql://app:s3cret@db:5432/shop?sslmode=disable", "postgresql://db:5432"),
    ("", "redis://:p@ss@cache/0", "redis://cache"),
    ("", "postgres://app:pa/ss@db/shop", "postgres://db"),
    ("", "mongodb://u:p@mongo-0:27017,mongo-1/db", "mongodb://mongo-0:27017 mongodb://mongo-1"),
    ("", "http://a:1,http://b:2", "http://a:1 http://b:2"),
    ("", "jdbc:sqlserver://sql:1433;user=sa;password=x", "sqlserver://sql:1433"),
    ("", "jdbc:oracle:thin:scott/tiger@oracle:1521:orcl", "host=oracle:1521"),
    ("", "app:s3cret@tcp(mysql:3306)/shop", "host=mysql:3306"),
    ("", "host=db port=5433 user=app password=x", "host=db:5433"),
    ("", "Password=x;Server=tcp:sql,1433;Database=shop", "host=sql:1433"),
    ("", "dns:///cart:7070", "dns://cart:7070"),
    ("", "http://[fd00::1]:80/", "http://[fd00::1]:80"),
    ("", '{"api":"http://api:80","owner":"me@example.com"}', "http://api:80"),
    ("", "run --redis-addr cache:6379 --backend=api:80", "host=cache:6379 host=api:80"),
    ("", "until nc -z db.shop.svc; do sleep 1; done", "host=db.shop.svc"),
    ("-c", "PGPASSWORD=x psql -h db -c select", "host=db"),
    ("", "  server web1 web:80 check", "host=web:80"),
    ("", "targets: ['a:1', 'b:2']", "host=a:1 host=b:2"),
    ("DB_HOST", "postgres", "host=postgres"),
    ("PGPORT", "5432", "port=5432"),
    ("KAFKA_BROKERS", "a:9092, b:9092", "host=a:9092 host=b:9092"),
    ("app.properties", "db.host=db\ncache.host=cache\ndb.port=1", "host=db:1 host=cache"),
    ("nginx.conf", NGINX, "host=api:8000 http://web.shop.svc.cluster.local:3000 host=php:9000"),
    (
        "application.yaml",
        SPRING,
        "host=cache:6380 mysql://mysql:3306 host=kafka-0.kafka:9092 host=kafka-1.kafka:9092",
    ),
]


@pytest.mark.parametrize(("key", "text", "expected"), CASES)
def test_addresses_are_found_and_their_format_parses_back(key, text, expected):
    addresses = find_addresses(text, key)
    assert format_addresses(addresses).split() == expected.split()
    assert find_addresses(format_addresses(addresses), key) == addresses


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("LOGIN", "admin:1234"),
        ("DB_PASSWORD", "http://hunter2"),
        ("", "token: http://hunter2"),
        ("", "secret: |\n  host: hunter2"),
        ("", "postgres://admin:1234/56@db"),
        ("", "postgres://admin:12 34@db"),
        ("", "postgres://admin:hunter2"),
        ("", "file:///etc/passwd s3://bucket/key"),
        ("USE_HOST", "true"),
        ("MAX_SERVERS", "12"),
        ("DB_PORT", "99999"),
    ],
)
def test_text_that_resembles_an_address_is_ignored(key, text):
    assert find_addresses(text, key) == []


def test_no_part_of_a_password_path_or_query_is_returned():
    generator = random.Random(0)
    templates = (
        "amqp://user:{}@broker:5672/",
        "url: https://api/{}",
        "https://api/?key={}",
        "user:{}@tcp(db:3306)/shop",
        "password: {}",
    )
    parts = [*string.punctuation, "zq", "zq", "zq:80", "host=zq", "://"]
    for _ in range(3000):
        secret = "".join(generator.choices(parts, k=generator.randint(1, 6)))
        text = generator.choice(templates).format(secret)
        addresses = find_addresses(text)
        assert "zq" not in format_addresses(addresses), text
        assert find_addresses(format_addresses(addresses)) == addresses
