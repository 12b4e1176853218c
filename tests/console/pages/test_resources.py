import re

from tests.support.console import serve_cluster, wait_for_text

TIME = "2027-01-02T03:04:05Z"


def read_text(url, expected_text):
    return " ".join(re.sub("<[^>]*>", " ", wait_for_text(url, expected_text)).split())


def test_pages_show_alarms_progress_and_scores(cluster, kubeconfig):
    alarm = {"suspect": "cart", "reason": "OOMKilled", "onset": TIME, "raisedAt": TIME}
    cases = [{"state": "Stored"}, {"fault": "cpu", "pod": "cart-1", "note": "<b>no effect"}]
    comparison = {"faults": 20, "healthy": 5}
    comparison["new"] = {"model": "new@1", "hr1": 0.9, "falseAlarms": 0.2}
    comparison["current"] = {"model": "shipped@2", "hr1": 0.75, "falseAlarms": 0}
    with serve_cluster(kubeconfig) as url:
        wait_for_text(f"{url}models", "No trained models")
        cluster.set_status("rcamonitors", "all", firing=1, alarms=[alarm])
        cluster.set_status("rcacampaigns", "weekly", progress="1/2", cases=cases)
        cluster.set_status("rcamodels", "new", comparison=comparison)
        cluster.set_status("rcamodels", "unreadable", comparison={})

        assert "cart OOMKilled began" in read_text(f"{url}monitors", "1 firing")
        assert "1/2 cases finished" in read_text(f"{url}campaigns", "&lt;b&gt;no effect")
        text = read_text(f"{url}models", "Unreadable")
        assert "Current shipped@2" in text
        assert "Culprit ranked first 90% 75% +15 pt False alarms 20% 0% +20 pt" in text
