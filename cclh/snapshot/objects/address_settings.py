"""Lists the addresses with which workloads are configured: variables, arguments and ConfigMaps."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cclh.snapshot.objects import addresses
from cclh.snapshot.objects.addresses import Address
from cclh.snapshot.objects.containers import list_container_specs
from cclh.snapshot.objects.index import Workload
from cclh.snapshot.objects.resolution import AddressResolver, Destination, DestinationKind
from cclh.utils.kubernetes_objects import KubernetesObject

# Guesses. A ConfigMap does not tell which consumer uses which address if it has more consumers
# than the maximum, or has the minimum and lists the address of one of them.
_MAX_CONSUMER_COUNT = 8
_MIN_DIRECTORY_CONSUMER_COUNT = 3
_MAX_EXPANDED_LENGTH = 4096  # a guess; bounds nested references, which can grow exponentially

_REFERENCE = re.compile(r"\$\(([\w.-]+)\)")
# These settings hold the workload's own address or its clients', or one that browsers use.
_INBOUND_KEY = re.compile(
    r"listen|bind|advertise|allowed|trusted|cors|origin|no_proxy|redirect|callback|public",
    re.IGNORECASE,
)
# Requests do not wait for telemetry, so its backends are not dependencies.
_TELEMETRY_NAME = re.compile(
    r"(?<![a-z])(?:otel|otlp|opentelemetry|telemetry|jaeger|zipkin|tempo|loki|statsd|dogstatsd"
    r"|sentry|datadog|dd_agent|apm|pyroscope|skywalking|tracing|pushgateway|fluentd?)(?![a-z])"
    r"|otelcol|^collector_"
)
_TELEMETRY_PORTS = frozenset({4317, 4318, 6831, 6832, 8125, 8126, 9411, 14250, 14268})


@dataclass(frozen=True, eq=False)
class AddressSetting:
    """An address in the configuration of `clients`."""

    clients: tuple[Workload, ...]  # several only if `is_shared`
    address: Address
    destination: Destination
    key: str  # the variable, the option or the ConfigMap's key; empty for a positional argument
    config_map: KubernetesObject | None = None
    container: str | None = None
    is_shared: bool = False  # it is not known which of `clients` use the address


type _Variable = tuple[str, KubernetesObject | None]  # the value, and the ConfigMap that holds it
type _Entry = tuple[Address, str, KubernetesObject | None]  # the address, its key, its ConfigMap


def is_telemetry_address(address: Address, key: str = "") -> bool:
    return address.port in _TELEMETRY_PORTS or any(
        _TELEMETRY_NAME.search(name) for name in (address.host, key.lower())
    )


def list_address_settings(resolver: AddressResolver) -> list[AddressSetting]:
    """Return the addresses that the workloads of a snapshot are configured to connect to."""
    consumers: dict[tuple[str, str], dict[Workload, None]] = defaultdict(dict)
    settings: list[AddressSetting] = []
    for workload in resolver.index.workloads.values():
        for name in _list_config_map_names(workload.template["spec"]):
            consumers[workload.namespace, name][workload] = None
        for container in list_container_specs(workload.template["spec"]):
            for entry in _read_container(resolver, workload, container):
                settings += _resolve_entry(resolver, entry, (workload,), container.get("name"))
    for (namespace, name), clients in consumers.items():
        if config_map := resolver.index.get_object("ConfigMap", namespace, name):
            settings += _read_config_map(resolver, config_map, tuple(clients))
    return settings


def _resolve_entry(
    resolver: AddressResolver,
    entry: _Entry,
    clients: tuple[Workload, ...],
    container: str | None = None,
    *,
    is_shared: bool = False,
) -> Iterator[AddressSetting]:
    address, key, config_map = entry
    if not _INBOUND_KEY.search(key) and not is_telemetry_address(address, key):
        destination = resolver.resolve_address(address, clients[0].namespace)
        yield AddressSetting(clients, address, destination, key, config_map, container, is_shared)


def _list_config_map_names(pod_spec: KubernetesObject) -> Iterator[str]:
    """Yield the ConfigMaps that a pod reads whole, as variables or as files."""
    sources = [
        source.get("configMapRef")
        for container in list_container_specs(pod_spec)
        for source in container.get("envFrom") or ()
    ]
    for volume in pod_spec.get("volumes") or ():
        projections = (volume.get("projected") or {}).get("sources") or ()
        sources += [source.get("configMap") for source in (volume, *projections)]
    yield from (source["name"] for source in sources if source and "name" in source)


def _read_config_map(
    resolver: AddressResolver, config_map: KubernetesObject, clients: tuple[Workload, ...]
) -> Iterator[AddressSetting]:
    variables = [(key, (value, config_map)) for key, value in _get_data(config_map).items()]
    entries = list(_read_variables(resolver, clients[0].namespace, variables))
    is_shared = len(clients) > _MAX_CONSUMER_COUNT or (
        len(clients) >= _MIN_DIRECTORY_CONSUMER_COUNT
        and any(
            callee in clients
            for address, _, _ in entries
            for callee in resolver.resolve_address(address, clients[0].namespace).workloads
        )
    )
    if is_shared:
        for entry in entries:
            yield from _resolve_entry(resolver, entry, clients, is_shared=True)
        return
    for client in clients:
        overridden_keys = {
            variable.get("name")
            for container in list_container_specs(client.template["spec"])
            for variable in container.get("env") or ()
        }
        for entry in entries:
            if entry[1] not in overridden_keys:
                yield from _resolve_entry(resolver, entry, (client,))


def _get_data(config_map: KubernetesObject | None) -> dict[str, str]:
    return (config_map or {}).get("data") or {}


def _read_container(
    resolver: AddressResolver, workload: Workload, container: KubernetesObject
) -> Iterator[_Entry]:
    """Yield the addresses in the `env`, `command` and `args` of `container`."""

    def get_config_map(reference: KubernetesObject | None) -> KubernetesObject | None:
        name = (reference or {}).get("name", "")
        return resolver.index.get_object("ConfigMap", workload.namespace, name)

    def expand_reference(match: re.Match[str]) -> str:
        # A ConfigMap's value is stored as `host=NAME` or `port=NUMBER`.
        return values.get(match[1], match[0]).removeprefix("host=").removeprefix("port=")

    def expand_references(text: str) -> str:
        return (
            _REFERENCE.sub(expand_reference, text)[:_MAX_EXPANDED_LENGTH] if "$(" in text else text
        )

    sources = [get_config_map(item.get("configMapRef")) for item in container.get("envFrom") or ()]
    values = ChainMap({}, *(_get_data(source) for source in reversed(sources)))
    variables: dict[str, _Variable] = {}
    for variable in container.get("env") or ():
        name, origin = variable.get("name", ""), variable.get("valueFrom") or {}
        value, config_map = expand_references(str(variable.get("value") or "")), None
        if reference := origin.get("configMapKeyRef"):
            config_map = get_config_map(reference)
            value = _get_data(config_map).get(reference.get("key"), "")
        elif (origin.get("fieldRef") or {}).get("fieldPath") == "metadata.namespace":
            value = workload.namespace
        if value:
            values[name], variables[name] = value, (value, config_map)
    yield from _read_variables(resolver, workload.namespace, variables.items())
    words = [*(container.get("command") or ()), *(container.get("args") or ())]
    options = _parse_arguments([expand_references(str(word)) for word in words])
    yield from _read_variables(resolver, workload.namespace, options)


def _parse_arguments(words: list[str]) -> list[tuple[str, _Variable]]:
    """Pair each argument with the option that precedes it, or with an empty key."""
    options: list[tuple[str, _Variable]] = []
    key = ""
    for word in words:
        if not word.startswith("-"):
            options.append((key, (word, None)))
            key = ""
        elif "=" in word:
            name, _, value = word.partition("=")
            options.append((name, (value, None)))
            key = ""
        else:
            key = word
    return options


def _read_variables(
    resolver: AddressResolver, namespace: str, variables: Iterable[tuple[str, _Variable]]
) -> Iterator[_Entry]:
    """Yield the addresses in `variables`. A host gets the port of the matching variable."""
    entries: list[_Entry] = []
    ports = {}
    for key, (value, config_map) in variables:
        parsed_addresses = addresses.find_addresses(value, key)
        # Under any key, `NAME:PORT` is an address if a Service has that name.
        if not parsed_addresses and ":" in value and not addresses.is_secret_key(key):
            parsed_addresses = [
                address
                for address in addresses.parse_address_list(value)
                if resolver.resolve_address(address, namespace).kind is DestinationKind.SERVICE
            ]
        for address in parsed_addresses:
            if address.host:
                entries.append((address, key, config_map))
            else:
                ports[addresses.get_port_key_prefix(key)] = address.port
    for address, key, config_map in entries:
        # Without a prefix, `PORT` is usually the port on which the container listens.
        prefix = addresses.get_host_key_prefix(key)
        is_paired = prefix and address.port is None and address.scheme is None
        yield address._replace(port=ports.get(prefix)) if is_paired else address, key, config_map
