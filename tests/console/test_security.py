import pytest
import requests

from tests.support import console
from tests.support.incident_samples import make_diagnosis


@pytest.fixture
def url(cluster, kubeconfig):
    cluster.create_incident("slow", make_diagnosis())
    with console.serve_cluster(kubeconfig) as url:
        yield url


def test_rejected_request_changes_nothing(url, cluster):
    def confirm_cause(base_url, **headers):
        return requests.post(f"{base_url}confirm/shop/slow", {"culprit": "web"}, headers=headers)

    origin = url.removesuffix(f"/{console.TOKEN}/")
    rejected_responses = [
        confirm_cause(f"{origin}/"),
        confirm_cause(f"{origin}/{console.TOKEN[:-1]}0/"),
        confirm_cause(url, Origin="http://example.com"),
        confirm_cause(url, Origin="null"),
        confirm_cause(url, Origin=f"{origin}0"),
        confirm_cause(url, Host="example.com", Origin="http://example.com"),
        confirm_cause(url, Host="localhost.example.com"),
        confirm_cause(url, **{"Sec-Fetch-Site": "same-site"}),
        requests.get(f"{origin}/"),
        requests.get(url, headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}),
    ]
    for response in rejected_responses:
        assert response.status_code == 403
        assert console.TOKEN not in response.text
    assert requests.get(f"{url}confirm/shop/slow?culprit=web").status_code == 404
    assert cluster.objects["shop", "slow"]["spec"] == {}

    assert confirm_cause(url, Origin=origin).ok
    assert cluster.objects["shop", "slow"]["spec"] == {"confirmed": {"culprit": "web"}}


def test_every_response_has_policy_and_only_static_files_are_served(url):
    statuses = {"": 200, "static/report.css": 200, "static/a.js": 404, "static/..%2Fapp.py": 404}
    for path, status in statuses.items():
        response = requests.get(url + path)
        assert response.status_code == status
        assert (
            "default-src 'none'; script-src 'self';" in response.headers["Content-Security-Policy"]
        )


@pytest.mark.parametrize("charset", ["utf-8", "unknown"])
def test_undecodable_form_is_bad_request(url, charset):
    headers = {"Content-Type": f"application/x-www-form-urlencoded; charset={charset}"}
    assert requests.post(f"{url}confirm/shop/slow", b"\xff", headers=headers).status_code == 400
