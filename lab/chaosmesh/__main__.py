"""usage: lab/lab.sh run .venv/bin/python -m lab.chaosmesh NAMESPACE..."""

import itertools
import signal
import sys
import threading
import time
import traceback

import kubernetes

from lab.chaosmesh import experiments

PLURALS = ("stresschaos", "networkchaos", "podchaos", "iochaos", "httpchaos", "dnschaos")
stop_event = threading.Event()


def watch_experiments(api: kubernetes.client.CustomObjectsApi, namespace: str, plural: str) -> None:
    scope = {"group": "chaos-mesh.org", "version": "v1alpha1", "namespace": namespace}
    threads: dict[str, threading.Thread] = {}
    while not stop_event.is_set():
        try:
            for event in kubernetes.watch.Watch().stream(
                api.list_namespaced_custom_object, **scope, plural=plural, resource_version="0"
            ):
                metadata = event["object"]["metadata"]
                uid = metadata["uid"]
                # A thread exits on HTTP 404, which a starting API server can also return.
                if uid not in threads or not threads[uid].is_alive():
                    object_reference = {**scope, "plural": plural, "name": metadata["name"]}
                    run_loop = experiments.Experiment(api, object_reference, uid).run_loop
                    # Not a daemon thread: it must revert its faults before the process exits.
                    threads[uid] = threading.Thread(
                        target=run_loop, args=(stop_event,), daemon=False
                    )
                    threads[uid].start()
        except Exception:
            traceback.print_exc()
            time.sleep(1)


if not sys.argv[1:]:
    sys.exit(__doc__)
kubernetes.config.load_kube_config()
for signal_number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(signal_number, lambda *_: stop_event.set())
for watch_target in itertools.product(sys.argv[1:], PLURALS):
    client = kubernetes.client.CustomObjectsApi(kubernetes.client.ApiClient())
    threading.Thread(target=watch_experiments, args=(client, *watch_target), daemon=True).start()
print("watching", flush=True)
stop_event.wait()
