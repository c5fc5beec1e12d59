"""The compose file, as far as it can be checked without a Docker engine."""

import json
from pathlib import Path

import pytest
import yaml

from tests.deploy.programs import run
from tests.support.outside import ROOT

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def services():
    return json.loads(run("docker-compose", "config", "--format=json", cwd=ROOT))["services"]


def mounted_files(service):
    return {Path(mount["target"]): Path(mount["source"]) for mount in service["volumes"] if mount["type"] == "bind"}


def address_of(services, name):
    return f"{name}:{services[name]['ports'][0]['target']}"


def test_every_port_stays_on_loopback(services):
    assert [port["host_ip"] for service in services.values() for port in service["ports"]] == ["127.0.0.1"] * 3


def test_prometheus_is_given_its_rules_and_the_servers_address(services, tmp_path):
    for target, source in mounted_files(services["prometheus"]).items():
        (tmp_path / target.name).write_bytes(source.read_bytes())
    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")
    (job,) = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [address_of(services, "jitney")]}]


def test_grafana_is_given_the_dashboard_and_prometheuss_address(services):
    files = mounted_files(services["grafana"])
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert json.loads(files.pop(home).read_text())["panels"]
    (sources,) = files.values()
    assert (
        yaml.safe_load(sources.read_text())["datasources"][0]["url"] == f"http://{address_of(services, 'prometheus')}"
    )
