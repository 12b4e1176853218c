"""Tests that the reader and the resource client page through lists and fail in the same way."""

import pytest

from cclh.api.meta import ResourceType
from cclh.clients.kubernetes import reader
from cclh.clients.kubernetes.errors import ApiError
from cclh.clients.kubernetes.kubeconfig import load_credentials
from cclh.clients.kubernetes.resource_client import ApiClient, ResourceClient
from cclh.clients.timeouts import Timeouts
from tests.support.fake_backends import PODS, write_kubeconfig
from tests.support.kubernetes_objects import make_kubernetes_handler


@pytest.fixture(params=["reader", "resource client"])
def list_pods(request, serve, tmp_path):
    """A function that serves `pods` (objects or an HTTP status), and lists them with a client."""

    def serve_and_list(pods):
        server = serve(make_kubernetes_handler({"pods": pods}))
        credentials = load_credentials(write_kubeconfig(tmp_path / "config", "test", test=server))
        if request.param == "reader":
            with credentials.open_session(Timeouts(20, 60)) as session:
                return reader.list_objects(session, "pods", "shop")
        api = ApiClient(credentials.configuration)
        return list(ResourceClient(api, ResourceType("v1", "Pod", "pods")).list_objects("shop"))

    return serve_and_list


def test_list_objects_returns_every_page(list_pods):
    assert list_pods(PODS) == PODS


def test_list_objects_raises_api_error_with_status(list_pods):
    with pytest.raises(ApiError, match="pods is forbidden") as error_info:
        list_pods(403)
    assert error_info.value.status == 403
