import pytest

from cclh.hypergraph.builder import build_hypergraph
from cclh.snapshot.objects.addresses import parse_address
from tests.support.object_builders import build_log_rows, build_object, build_object_snapshot
from tests.support.routing_builders import build_app, build_service

SERVERS = [
    *build_app("api", 8080),
    build_service("api", clusterIP="10.96.0.7"),
    *build_app("db", 5432),
    build_service("db", 5432, 5432, clusterIP="None"),
    build_object("Service", "alias", spec={"type": "ExternalName", "externalName": "x.geo.svc"}),
]


def find_connections(*objects, **rows):
    return build_object_snapshot(*SERVERS, *objects, **rows).connections


def build_config_map(**data):
    return build_object("ConfigMap", "settings", data=data)


@pytest.mark.parametrize(
    ("host", "kind", "entities"),
    [
        ("api", "SERVICE", ("api",)),
        ("api.shop", "SERVICE", ("api",)),
        ("api.shop.svc.cluster.local.", "SERVICE", ("api",)),
        ("10.96.0.7", "SERVICE", ("api",)),
        ("db-0.db", "SERVICE", ("db",)),
        ("db-0.db.shop.svc", "SERVICE", ("db",)),
        ("cart", "MISSING", ()),
        ("route.geo", "UNCOLLECTED", ("geo/route",)),
        ("alias", "UNCOLLECTED", ("geo/x",)),
        ("example.com", "EXTERNAL", ("example.com",)),
        ("localhost", "LOCAL", ()),
    ],
)
def test_hosts_resolve_along_the_search_path(host, kind, entities):
    destination = find_connections().resolver.resolve_address(parse_address(host), "shop")
    assert (destination.kind.name, destination.entities) == (kind, entities)


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({"env": {"DB_HOST": "db", "DB_PORT": "5433"}}, ["db:5433"]),
        ({"env": {"NAME": "api", "BASE": "http://$(NAME):80/v1"}}, ["api:80"]),
        ({"env": {"CART": "api:80", "LOGIN": "admin:1234"}}, ["api:80"]),
        ({"container": {"args": ["--db-host", "db", "--db-port=5432"]}}, ["db:5432"]),
        ({"container": {"envFrom": [{"configMapRef": {"name": "settings"}}]}}, ["db:5432"]),
        ({"volumes": [{"name": "files", "configMap": {"name": "settings"}}]}, ["db:5432"]),
        ({"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://api", "LISTEN_ADDR": "api:80"}}, []),
    ],
)
def test_settings_are_read_from_variables_arguments_and_config_maps(container, expected):
    config_map = build_config_map(DB_HOST="host=db", DB_PORT="port=5432")
    settings = find_connections(*build_app("web", **container), config_map).settings
    assert [setting.address.authority for setting in settings] == expected


def test_a_config_map_that_lists_its_own_consumers_gives_no_calls():
    volumes = [{"name": "files", "configMap": {"name": "settings"}}]
    objects = [item for name in "abc" for item in build_app(name, volumes=volumes)]
    config_map = build_config_map(A_URL="http://a", API_URL="http://api")
    assert find_connections(*objects, build_service("a"), config_map).calls == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("dial tcp 10.96.0.7:80: i/o timeout", [("web", "api")]),
        ('Get "http://route.geo:8083/route": EOF', [("web", "geo/route")]),
        ('10.96.0.7 - - "GET / HTTP/1.1" 200 5 "http://api/" "curl"', []),
        ("Listening at: http://api:80", []),
        ("Connecting to database", []),
    ],
)
def test_only_outbound_addresses_in_logs_are_calls(line, expected):
    workload, pod = build_app("web")
    assert find_connections(workload, pod, logs=build_log_rows(pod, line)).calls == expected


def test_derived_calls_reach_the_hypergraph():
    instances = [{"name": f"{name}-0", "kind": "pod", "workload": name} for name in ("api", "web")]
    web = build_app("web", env={"API_URL": "http://api"})
    graph = build_hypergraph(build_object_snapshot(*SERVERS, *web, instances=instances))
    assert [graph.vertices.names[vertex] for vertex in graph.calls[:, 0]] == ["web-0", "api-0"]
