"""The alerts, the dashboard and the autoscalers' queries, on a real Prometheus that scrapes a loaded server."""

import json
import math
import re
import shutil
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.deploy.chart import CHART, NAMESPACE, render, stored_values
from tests.deploy.load import DIGITS, under_load
from tests.deploy.programs import attempt, fetch, free_port, run, running
from tests.support.docs import blocks
from tests.support.outside import ROOT
from tests.support.servers import serving, wait_for

pytestmark = pytest.mark.deploy

ALERTS = CHART / "files" / "alerts.yaml"
ALERT_TESTS = Path(__file__).with_name("alerts_test.yaml")
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CHART / "files" / "dashboard.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}
CALLERS = 8


class Prometheus:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}"

    def is_ready(self):
        return fetch(f"{self._url}/-/ready")[0] == 200

    def get(self, path, **parameters):
        status, body = fetch(f"{self._url}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]


@pytest.fixture(scope="module")
def server():
    with serving(DIGITS) as server:
        yield server


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """The compose file's configuration, hurried, with the labels that a ServiceMonitor would add."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    config = yaml.safe_load((ROOT / "docker" / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [
        {"targets": [f"127.0.0.1:{server.port}"], "labels": {"namespace": NAMESPACE, "pod": "jitney-0"}}
    ]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(ALERTS, folder)
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with running("prometheus", *flags, cwd=folder):
        prometheus = Prometheus(port)
        wait_for(prometheus.is_ready, 60)
        with under_load(server.port, CALLERS) as outcomes:
            wait_for(lambda: time.sleep(0.5) or prometheus.values("sum_over_time(up[1m]) >= 5"), 60)
        assert outcomes.keys() == {"answered"}
        yield prometheus


def with_variables(query, **chosen):
    """As Grafana fills them in. Each defaults to All."""
    everything = {each["name"]: each["allValue"] for each in DASHBOARD["templating"]["list"] if "allValue" in each}
    values = everything | chosen | {"__rate_interval": "5m"}
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], query)


def test_promtool_finds_nothing_wrong_with_a_loaded_servers_metrics(server, prometheus):
    checked = attempt("promtool", "check", "metrics", input=server.get("/metrics").body.decode())
    assert (checked.returncode, checked.stderr) == (0, "")


def test_every_alert_passes_its_unit_test():
    assert "SUCCESS" in run("promtool", "test", "rules", ALERT_TESTS)
    cases = [case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == {rule["alert"] for rule in RULES}


def test_the_manual_lists_every_alert():
    listed = re.findall(r"^\| `(Jitney\w+)`", (ROOT / "docs" / "monitoring.md").read_text(), re.MULTILINE)
    assert listed == [rule["alert"] for rule in RULES]


def test_a_healthy_server_sets_off_no_alert(prometheus):
    (group,) = prometheus.get("rules")["groups"]
    assert [(rule["health"], rule["state"]) for rule in group["rules"]] == [("ok", "inactive")] * len(RULES)


def test_every_series_that_an_alert_selects_exists(prometheus):
    """The unit tests' series are made up, so they would not notice a renamed metric or label."""
    selectors = {selector for rule in RULES for selector in re.findall(r"\w+\{.*?\}", rule["expr"])}
    missing = {selector for selector in selectors if not prometheus.values(selector)}
    assert selectors > missing == {selector for selector in selectors if selector.startswith("jitney_gpu_")}


def test_the_charts_alerts_are_valid_and_watch_only_their_release(tmp_path):
    rules = render({"monitoring": {"alerts": True}}, release="blue")["PrometheusRule"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    assert f"{len(RULES)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.yaml")
    for rule in rules["groups"][0]["rules"]:
        for labels in re.findall(r"\{(.*?)\}", rule["expr"]):
            assert labels.startswith(f'namespace="{NAMESPACE}", job="blue-jitney"')


def test_the_chart_carries_the_dashboard_unchanged():
    assert json.loads(render({"monitoring": {"dashboard": True}})["ConfigMap"]["data"]["jitney.json"]) == DASHBOARD


@pytest.mark.parametrize("name", [name for name, query in QUERIES.items() if "jitney_gpu_" not in query])
def test_a_dashboard_query_returns_data(prometheus, name):
    for chosen in ({}, {"namespace": NAMESPACE, "job": "jitney", "model": "digits"}):
        values = prometheus.values(with_variables(QUERIES[name], **chosen))
        assert values and all(map(math.isfinite, values))
    assert prometheus.values(with_variables(QUERIES[name], job="another")) == []


def test_the_gpu_queries_parse_and_name_documented_metrics(prometheus):
    queries = [query for query in [*QUERIES.values(), *(rule["expr"] for rule in RULES)] if "jitney_gpu_" in query]
    for query in queries:
        assert prometheus.get("query", query=with_variables(query))["resultType"] == "vector"
    documented = set(re.findall(r"jitney_gpu_\w+", (ROOT / "docs" / "server.md").read_text()))
    assert documented >= set(re.findall(r"jitney_gpu_\w+", " ".join(queries))) != set()


def test_the_dashboards_menus_have_choices(prometheus):
    choices = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", with_variables(variable["query"])).groups()
            choices[variable["name"]] = prometheus.get(f"label/{label}/values", **{"match[]": selector})
    assert choices == {"namespace": [NAMESPACE], "job": ["jitney"], "model": ["digits"]}


def test_kedas_query_gives_the_requests_waiting(prometheus):
    (trigger,) = render(stored_values("everything"))["ScaledObject"]["spec"]["triggers"]
    (waiting,) = prometheus.values(trigger["metadata"]["query"].replace("[1m]", "[5m]"))
    assert 0 < waiting < CALLERS


def test_the_manuals_adapter_rule_makes_the_metric_that_the_hpa_reads(prometheus):
    (block,) = [block for block in blocks("docs/kubernetes.md", "yaml") if "seriesQuery" in block]
    (rule,) = yaml.safe_load(block)["rules"]["custom"]
    (metric,) = render({"autoscaling": {"mode": "hpa"}})["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert rule["name"]["as"] == metric["pods"]["metric"]["name"]

    series = prometheus.get("series", **{"match[]": rule["seriesQuery"]})[0]["__name__"]
    fields = {"Series": series, "LabelMatchers": f'namespace="{NAMESPACE}",pod="jitney-0"', "GroupBy": "pod"}
    query = re.sub(r"<<\.(\w+)>>", lambda match: fields[match[1]], rule["metricsQuery"])
    (waiting,) = prometheus.values(query.replace("[1m]", "[5m]"))
    assert 0 < waiting < CALLERS
