"""What the chart makes of its values."""

import json
import tomllib

import pytest
import yaml

from jitney.settings import Settings
from tests.deploy.chart import CHART, container_of, pod_of, refusal, render, stored_values
from tests.deploy.programs import run
from tests.support.outside import ROOT

pytestmark = pytest.mark.deploy

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
SCHEMA = json.loads((CHART / "values.schema.json").read_text())
EVERYTHING = stored_values("everything")
# These hold the user's own keys, or Kubernetes'.
OPEN = {
    "modelVolume",
    "settings",
    "env",
    "podAnnotations",
    "podLabels",
    "podSecurityContext",
    "nodeSelector",
    "affinity",
}
GROUPS = [name for name, value in DEFAULTS.items() if isinstance(value, dict) and name not in OPEN]


def leaves(value, path=""):
    """Each plain value with its keys. To Kubernetes a null is no value."""
    if isinstance(value, dict):
        return set().union(*(leaves(each, f"{path}.{key}") for key, each in value.items()))
    if isinstance(value, list):
        return set().union(*(leaves(each, path) for each in value))
    return set() if value is None else {(path, value)}


def test_the_chart_lints_and_has_the_packages_version():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container_of(render({}))["image"] == f"jitney:{version}"


def test_the_stored_values_cover_every_key():
    assert EVERYTHING.keys() == DEFAULTS.keys() == SCHEMA["properties"].keys() - {"global"}
    for group in GROUPS:
        assert EVERYTHING[group].keys() >= DEFAULTS[group].keys()


@pytest.mark.parametrize("group", [None, *GROUPS])
def test_an_unknown_key_is_refused(group):
    assert "misspelt" in refusal({group: {"misspelt": 1}} if group else {"misspelt": 1})


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_null_value_works_or_is_refused_by_name(name):
    values = EVERYTHING | {name: None}
    if name in SCHEMA["required"]:
        assert f"missing property '{name}'" in refusal(values)
        return
    objects, whole = render(values), render(EVERYTHING)
    assert objects.keys() == whole.keys()
    found, all_of_them = leaves(objects), leaves(whole)
    # Nothing takes the value's place, and what it set is gone.
    assert found < all_of_them
    lost = {value for _, value in all_of_them - found}
    assert lost & ({"true"} if name == "allowCode" else {value for _, value in leaves(EVERYTHING[name])})
    assert container_of(objects)["image"] == container_of(whole)["image"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {"tag": 1.10}}, "/image/tag"),
        ({"cacheSize": "10 gigs"}, "/cacheSize"),
        ({"settings": {"api-key": "in plain sight"}}, "api-key"),
        ({"allowCode": "false"}, "/allowCode"),
        ({"workers": -1}, "/workers"),
        ({"workers": "many"}, "/workers"),
        ({"settings": {"port": 9000}}, "port"),
        ({"settings": {"root-path": "ml"}}, "/settings/root-path"),
        ({"settings": {"drain_seconds": 1}}, "drain_seconds"),
        ({"settings": {"set": ["precision"]}}, "/settings/set"),
        ({"settings": {"set": [{"precision": "fp16"}]}}, "/settings/set"),
        ({"env": {"JITNEY_DRAIN_SECONDS": "100"}}, "JITNEY_DRAIN_SECONDS"),
        ({"autoscaling": {"mode": "keda"}}, "needs autoscaling.prometheusUrl"),
        ({"autoscaling": {"mode": "hpa", "minReplicas": 5}}, "minReplicas is above"),
        ({"ingress": {"enabled": True}}, "needs ingress.host"),
    ],
)
def test_a_value_that_cannot_work_is_refused(values, words):
    assert words in refusal(values)


@pytest.mark.parametrize("workers", [0, 2, "auto"])
def test_workers_reach_both_containers(workers):
    objects = render({"workers": workers, "servingRuntime": {"enabled": True}})
    for container in (container_of(objects), objects["ServingRuntime"]["spec"]["containers"][0]):
        assert {"name": "JITNEY_WORKERS", "value": str(workers)} in container["env"]


@pytest.mark.parametrize("values", [{}, {"allowCode": False}, {"allowCode": True}])
def test_code_is_allowed_in_both_containers_only_when_asked(values):
    objects = render(values | {"servingRuntime": {"enabled": True}})
    for container in (container_of(objects), objects["ServingRuntime"]["spec"]["containers"][0]):
        found = [each["value"] for each in container["env"] if each["name"] == "JITNEY_ALLOW_CODE"]
        assert found == (["true"] if values.get("allowCode") else [])


def test_settings_become_flags():
    settings = {"max-queue-bytes": 2**33, "max-queue-seconds": 0.5, "access-log": True, "fast-lane": False}
    arguments = container_of(render({"settings": settings}))["args"]
    assert {"--max-queue-bytes=8589934592", "--max-queue-seconds=0.5", "--access-log", "--no-fast-lane"} < {*arguments}


def test_model_keys_become_flags_in_their_order_and_as_they_were_written():
    overrides = ["precision=fp16", "device=[cuda:0, cuda:1]", 'placement./layer.0/$(HOME)*="cpu" # a=b']
    objects = render({"settings": {"set": overrides}, "servingRuntime": {"enabled": True}})
    for container in (container_of(objects), objects["ServingRuntime"]["spec"]["containers"][0]):
        flags = [each for each in container["args"] if each.startswith("--set")]
        assert flags == [f"--set={each}".replace("$", "$$") for each in overrides]


@pytest.mark.parametrize(
    ("values", "models"),
    [
        ({}, []),
        ({"modelVolume": {"configMap": {"name": "m"}}}, ["/models"]),
        ({"modelVolume": {"configMap": {"name": "m"}}, "models": ["/models/a", "hf://o/b"]}, ["/models/a", "hf://o/b"]),
    ],
)
def test_models_default_to_the_volume_and_then_the_examples(values, models):
    arguments = container_of(render(values))["args"]
    assert arguments[arguments.index("--") + 1 :] == models


def test_text_stays_text():
    text = 'no\n- "a": {{ .b }} # modèle <&>'
    objects = render({"models": [text], "env": {"ON": text}, "podAnnotations": {"note": text}}, release="true")
    assert container_of(objects)["args"][-1] == text
    assert {"name": "ON", "value": text} in container_of(objects)["env"]
    metadata = objects["Deployment"]["spec"]["template"]["metadata"]
    assert (metadata["annotations"]["note"], metadata["labels"]["app.kubernetes.io/instance"]) == (text, "true")


def test_the_grace_period_outlasts_the_drain_and_the_startup_probe_the_load():
    objects = render(EVERYTHING)
    assert pod_of(objects)["terminationGracePeriodSeconds"] > 7.5 + 60
    probe = container_of(objects)["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] >= EVERYTHING["startupSeconds"]


def test_a_gpu_brings_its_image_device_limit_and_toleration():
    objects = render(stored_values("gpu"))
    container = container_of(objects)
    assert container["image"].endswith("-gpu")
    assert "--device=cuda" in container["args"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert [toleration["key"] for toleration in pod_of(objects)["tolerations"]] == ["nvidia.com/gpu"]


@pytest.mark.parametrize(("resources", "is_told"), [({}, True), ({"limits": {"cpu": 4}}, False)])
def test_the_server_is_told_its_threads_only_where_no_limit_says(resources, is_told):
    variables = container_of(render({"resources": resources}))["env"]
    assert ("JITNEY_THREADS" in [variable["name"] for variable in variables]) == is_told


def test_the_serving_runtime_keeps_to_what_knative_allows_by_default():
    """The rules are those of Knative's fieldmask.go and k8s_validation.go."""
    values = {"servingRuntime": {"enabled": True}, "apiKeySecret": {"name": "keys"}, "env": {"A": "b"}}
    spec = render(values)["ServingRuntime"]["spec"]
    assert spec.keys() == {"supportedModelFormats", "protocolVersions", "containers", "volumes"}
    (container,) = spec["containers"]
    assert {source for each in container["env"] for source in each.get("valueFrom", ())} == {"secretKeyRef"}
    assert container["readinessProbe"]["periodSeconds"] > 0
    assert container["ports"] == [{"containerPort": 8080, "protocol": "TCP"}]
    placed = render(values | {"gpu": {"count": 1}, "nodeSelector": {"a": "b"}})["ServingRuntime"]["spec"]
    assert placed.keys() - spec.keys() == {"tolerations", "nodeSelector"}


def test_the_ingress_follows_the_servers_limits_and_root_path():
    def ingress(annotations, **values):
        made = render({"ingress": {"enabled": True, "host": "a.example", "annotations": annotations}, **values})
        given = made["Ingress"]["metadata"]["annotations"]
        names = ("proxy-body-size", "proxy-read-timeout", "backend-protocol")
        path = made["Ingress"]["spec"]["rules"][0]["http"]["paths"][0]["path"]
        return path, *(given.get(f"nginx.ingress.kubernetes.io/{name}") for name in names)

    defaults = Settings()
    assert ingress({}) == ("/", str(defaults.max_body_bytes), f"{defaults.max_run_seconds + 30:g}", None)
    settings = {"root-path": "/ml/", "max-body-bytes": 2**33, "max-run-seconds": 0.5}
    assert ingress({}, settings=settings, tlsSecret={"name": "a"}) == ("/ml", str(2**33), "31", "HTTPS")
    assert ingress({}, settings={"max-body-bytes": "5000"})[1] == "5000"
    assert ingress({"nginx.ingress.kubernetes.io/proxy-body-size": "0"})[1] == "0"


@pytest.mark.parametrize(("mode", "kind"), [("hpa", "HorizontalPodAutoscaler"), ("keda", "ScaledObject")])
def test_an_upgrade_leaves_the_replicas_to_the_autoscaler(mode, kind):
    objects = render({"autoscaling": {"mode": mode, "prometheusUrl": "http://prometheus"}})
    assert "replicas" not in objects["Deployment"]["spec"]
    assert objects[kind]["spec"]["scaleTargetRef"]["name"] == objects["Deployment"]["metadata"]["name"]


def test_the_test_pod_is_let_in_but_is_not_behind_the_service():
    objects = render({"networkPolicy": {"enabled": True, "from": []}})
    labels = objects["Pod"]["metadata"]["labels"]
    assert objects["NetworkPolicy"]["spec"]["ingress"][0]["from"] == [{"podSelector": {"matchLabels": labels}}]
    assert not objects["Service"]["spec"]["selector"].items() <= labels.items()


def test_the_service_monitor_finds_the_service_and_its_port():
    objects = render(EVERYTHING)
    monitor, service = objects["ServiceMonitor"]["spec"], objects["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
