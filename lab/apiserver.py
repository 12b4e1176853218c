"""A real etcd and kube-apiserver on loopback, with given objects and no controllers or kubelets.

The objects are written to etcd as JSON. That is far faster than the API, and keeps their status and
creation time.
"""

import base64
import itertools
import json
import secrets
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import requests

from lab.cluster import run_command, wait_until
from lab.kubeconfigs import write_kubeconfig
from lab.metricstore import find_free_port, find_program

_KEY_PREFIXES = {"Node": "minions", "Service": "services/specs"}  # otherwise the plural
_TRANSACTION_SIZE = 128  # etcd's limit


@contextmanager
def run_api_server(directory: Path, objects: Iterable[Mapping[str, Any]]) -> Iterator[Path]:
    """Start the servers with their files in `directory`, and yield the path of a kubeconfig."""
    etcd_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    port, token = find_free_port(), secrets.token_hex()
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    run_command("openssl", "genrsa", "-out", key := directory / "accounts.key")
    cluster = {"server": f"https://127.0.0.1:{port}"}
    cluster["certificate-authority"] = str(directory / "apiserver.crt")
    path = write_kubeconfig(directory / "kubeconfig", cluster, {"token": token})
    with ExitStack() as stack:

        def start_server(program: str, **flags: object) -> None:
            arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            log = stack.enter_context((directory / f"{program}.log").open("w"))
            process = subprocess.Popen([find_program(program) or program, *arguments], stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        start_server(
            "etcd",
            data_dir=directory / "etcd",
            listen_client_urls=etcd_url,
            advertise_client_urls=etcd_url,
            listen_peer_urls=peer_url,
        )
        wait_until(lambda: _is_healthy(f"{etcd_url}/health"), "etcd")
        for batch in itertools.batched(objects, _TRANSACTION_SIZE, strict=False):
            body = {"success": list(map(_build_put_request, batch))}
            requests.post(f"{etcd_url}/v3/kv/txn", json=body, timeout=60).raise_for_status()
        start_server(
            "kube-apiserver",
            etcd_servers=etcd_url,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            cert_dir=directory,
            token_auth_file=directory / "tokens.csv",
            service_cluster_ip_range="10.96.0.0/16",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            kubelet_preferred_address_types="InternalIP",
        )
        options = {
            "headers": {"Authorization": f"Bearer {token}"},
            "verify": cluster["certificate-authority"],
        }
        wait_until(lambda: _is_healthy(f"{cluster['server']}/readyz", **options), "the API server")
        yield path


def _is_healthy(url: str, **options: Any) -> bool:
    try:
        return requests.get(url, timeout=10, **options).ok
    except OSError:
        return False


def _build_put_request(item: Mapping[str, Any]) -> dict[str, Any]:
    prefix = _KEY_PREFIXES.get(item["kind"], f"{item['kind'].lower()}s")
    parts = "/registry", prefix, item["metadata"].get("namespace"), item["metadata"]["name"]
    key, value = "/".join(filter(None, parts)), json.dumps(item)
    encoded = {"key": key, "value": value}
    return {
        "requestPut": {
            name: base64.b64encode(text.encode()).decode() for name, text in encoded.items()
        }
    }
