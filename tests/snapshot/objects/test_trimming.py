"""Tests for the stored form of objects."""

import json
import random
import string

import pytest

from cclh.snapshot.objects.trimming import LAST_APPLIED_ANNOTATION, ObjectTrimmer
from cclh.utils.masking import mask_text
from tests.support.object_builders import build_object, build_workload

SECRETS = [
    "swordfish", "hunter2hunter2", "correct horse battery staple", "correct-horse-battery",
    "837261", "4111-1111-1111-1111", "c2VjcmV0cw==", "p@ss:w0rd!", "пароль-кота", "Zx8kQ2mP9v",
    "hunter2", "s3cr3t-Planted-9f2c", "correcthorsebattery", "4821", "/etc/hooks/hunter2",
]  # fmt: skip


def trim_objects(*objects):
    trimmer = ObjectTrimmer()
    trimmed = [trimmer.trim_object(item, item["kind"]) for item in objects]
    trimmer.mask_messages(trimmed)
    return trimmed


def trim_container(**container):
    (workload,) = trim_objects(build_workload("api", container=container))
    return workload["spec"]["template"]["spec"]["containers"][0]


def build_objects_with_secret(secret, name):
    container = {
        "env": [
            {"name": name, "value": secret},
            {"name": "DATABASE_URL", "value": f"postgres://app:{secret}@db:5432/orders"},
        ],
        "command": ["sh", "-c", f"login {secret} && serve"],
        "args": [secret, "--motd", secret, f"--motd={secret}", f"-p{secret}", f"{name}={secret}"],
        "livenessProbe": {"exec": {"command": ["check", secret]}},
        "readinessProbe": {
            "httpGet": {
                "port": 80,
                "path": f"/ready?x={secret}",
                "httpHeaders": [{"name": name, "value": secret}],
            }
        },
        "lifecycle": {"preStop": {"exec": {"command": ["stop", secret]}}},
    }
    workload = build_workload("api", container=container)
    template = workload["spec"]["template"]
    template["metadata"]["annotations"] = {name: secret}
    objects = [
        workload,
        build_object("Pod", "api-1", spec=template["spec"]),
        build_object("ControllerRevision", "api-2", data={"spec": {"template": template}}),
        build_object("CronJob", "report", spec={"jobTemplate": {"spec": {"template": template}}}),
        build_object(
            "ConfigMap", "api", data={name: secret, "app.ini": f"{name} = {secret}"},
            binaryData={"blob": secret},
        ),
        build_object("StorageClass", "fast", parameters={name: secret}),
    ]  # fmt: skip
    for item in objects:
        item["metadata"]["annotations"] = {name: secret}
        item["metadata"]["annotations"][LAST_APPLIED_ANNOTATION] = json.dumps(item)
    return objects


@pytest.mark.parametrize("name", ["GREETING", "DB_PASSWORD", "x", "RENDER_MODE", "HOOK_URL"])
def test_secret_of_any_shape_is_removed_and_trimming_is_idempotent(name):
    rng = random.Random(0)
    alphabet = string.ascii_letters + string.digits + "+/_-"
    generated = ["".join(rng.choices(alphabet, k=rng.randint(10, 40))) for _ in range(20)]
    for secret in (*SECRETS, *generated):
        trimmed = trim_objects(*build_objects_with_secret(secret, name))
        assert secret.lower() not in json.dumps(trimmed, ensure_ascii=False).lower()
        assert trim_objects(*trimmed) == trimmed


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("CACHE_TTL", "60s", "60s"),
        ("HEAP", "512Mi", "512Mi"),
        ("BUG", "errors", "errors"),
        ("RENDER_MODE", "turbo", "[masked #1]"),
        ("PORT", "4821", "4821"),
        ("DOOR", "4821", "[masked #1]"),
        ("CONFIG", "/etc/nginx/conf.d/default.conf", "/etc/nginx/conf.d/default.conf"),
        ("HOOK", "https://s3cr3t-Planted-9f2c", "[masked #1]"),
        ("DB_HOST", "orders-db", "orders-db"),
        ("CART_ADDR", "$(CART_HOST):7070", "$(CART_HOST):7070"),
        ("CACHE", "redis://redis:6379/0", "redis://redis:6379/0"),
        ("ALLOW_EMPTY_PASSWORD", "yes", "yes"),
        ("PIN", "1234", "[masked #1]"),
        ("DB_PASSWORD", "postgres", "[masked #1]"),
        ("AUTH_SERVER", "Zx8kQ2mP9v", "[masked #1]"),
        ("DSN", "postgresql://app:swordfish@db:5432/x", "[masked #1] postgresql://db:5432"),
        ("NOTE", "[masked #7] swordfish", "[masked #1]"),
    ],
)
def test_environment_value_is_kept_only_if_harmless(name, value, expected):
    assert trim_container(env=[{"name": name, "value": value}])["env"][0]["value"] == expected


def test_arguments_keep_flags_and_harmless_values():
    arguments = ["-D", "1200ms", "--threads=8", "-c", "max_connections=20", "--password", "1234"]
    assert trim_container(args=arguments)["args"] == [*arguments[:-1], "[masked #1]"]


def test_command_keeps_executable_and_masks_value_of_its_last_flag():
    container = trim_container(command=["/opt/ledger/server", "--password"], args=["123"])
    assert container["command"] == ["/opt/ledger/server", "--password"]
    assert container["args"] == ["[masked #1]"]


def trim_message(message, **container):
    event = build_object("Event", "api.1", message=message)
    return trim_objects(build_workload("api", container=container), event)[1]["message"]


@pytest.mark.parametrize(
    "secret",
    ["hunter2", "s3cr3t-Planted-9f2c", "correcthorsebattery", "correct horse battery", "p@ssw0rd!"],
)
@pytest.mark.parametrize("template", ["{}", "amqp://app:{}@broker"])
def test_value_under_neutral_name_is_removed_from_messages(secret, template):
    secret = secret if template == "{}" else secret.replace(" ", "-")
    variables = [{"name": "CACHE_TTL", "value": template.format(secret)}]
    assert trim_message(f"rejected '{secret}'", env=variables) == "rejected '[masked]'"


@pytest.mark.parametrize(
    "template",
    ["-p{}", "login --password {} && serve", "-Ddb.password={}", "a:\n token: {}"],
)
@pytest.mark.parametrize("secret", ["hunter2", "correcthorsebattery", "p@ss:w0rdXq"])
def test_password_within_argument_is_removed_from_messages(secret, template):
    assert trim_message(f"bad '{secret}'", args=[template.format(secret)]) == "bad '[masked]'"


def test_quoted_command_and_request_path_are_removed_from_messages():
    probes = {
        "livenessProbe": {"exec": {"command": ["sh", "-c", 'unlock "4821"']}},
        "readinessProbe": {"httpGet": {"port": 80, "path": "/ready?door=4821"}},
    }
    message = r'''[sh -c unlock "4821"] "sh -c unlock \"4821\"" Get "http://api/ready?door=4821"'''
    assert trim_message(message, **probes) == '[[masked]] "[masked]" Get "http://api[masked]"'


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_NAME", "orders2"),
        ("QUEUE", "order-confirmation-events"),
        ("CONFIG", "/etc/ledger/rules.yaml"),
        ("INTERPRETER", "python3"),
        ("REGION", "frankfurt"),
        ("BOOTSTRAP", "broker1:9092"),
        ("GREETING", "$DB_USER"),
    ],
)
def test_removed_name_stays_in_messages(name, value):
    message = f"{value} does not exist"
    assert trim_message(message, env=[{"name": name, "value": value}]) == message


def test_placeholders_are_equal_only_for_equal_values():
    variables = [{"name": "TOKEN", "value": value} for value in ("alfa", "bravo", "alfa")]
    values = [variable["value"] for variable in trim_container(env=variables)["env"]]
    assert values == ["[masked #1]", "[masked #2]", "[masked #1]"]


def test_placeholder_is_not_masked_again_as_text():
    assert mask_text("API_TOKEN=[masked #12]") == "API_TOKEN=[masked #12]"
    assert mask_text("API_TOKEN=[masked #12] password=hunter2").count("hunter2") == 0


def test_config_map_keeps_keys_writers_and_addresses():
    entry = {
        "manager": "helm",
        "time": "2026-03-02T11:00:00Z",
        "fieldsV1": {"f:data": {"f:TTL": {}}},
    }
    data = {"TTL": "60", "nginx.conf": "location / { proxy_pass http://api:8000; }"}
    (item,) = trim_objects(
        build_object("ConfigMap", "web", metadata={"managedFields": [entry]}, data=data)
    )
    assert item["data"] == {"TTL": "", "nginx.conf": "http://api:8000"}
    assert item["metadata"]["managedFields"] == [entry]


def test_last_applied_configuration_keeps_earlier_spec():
    earlier = build_object("Service", "api", spec={"selector": {"app": "api"}})
    annotations = {LAST_APPLIED_ANNOTATION: json.dumps(earlier)}
    (item,) = trim_objects(build_object("Service", "api", metadata={"annotations": annotations}))
    manifest = json.loads(item["metadata"]["annotations"][LAST_APPLIED_ANNOTATION])
    assert manifest["spec"] == earlier["spec"]
