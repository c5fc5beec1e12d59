"""The chart's containers, run as rendered on the CPU image."""

import json
import os
import shutil
import ssl
import time

import numpy as np
import obstore.store
import pytest
import tritonclient.grpc

from tests.deploy.chart import pod_of, render
from tests.deploy.images import AUTHORITIES, host_authorities
from tests.deploy.load import DIGITS, INFER, SEVEN
from tests.deploy.pods import Pod, own_address
from tests.deploy.programs import fetch, free_port, run, running
from tests.support.servers import wait_for

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(2400)]


@pytest.fixture
def address():
    return own_address()


@pytest.fixture
def objects_for(address):
    """The container shares this machine's network, so it listens on one loopback address and not on all."""
    return lambda values: render(values | {"settings": values.get("settings", {}) | {"host": address}})


@pytest.fixture
def make_pod(image, tmp_path, address):
    """Fails the test if the pod wrote outside its volumes: buildah cannot make the root read-only."""
    before = image.files()
    yield lambda spec, secrets=None: Pod(spec, image, tmp_path / "volumes", address, secrets)
    assert [path for path, stamp in image.files().items() if before.get(path) != stamp] == []


@pytest.fixture
def helm_test(image, make_pod, address, tmp_path):
    """The exit status of the test's container, to which the Service's name means the pod."""

    def status_of(objects):
        hosts = tmp_path / "hosts"
        hosts.write_text(f"{address} {objects['Service']['metadata']['name']}\n")
        return image.attempt(*make_pod(objects["Pod"]["spec"]).command(), volumes=[f"{hosts}:/etc/hosts:ro"]).returncode

    return status_of


def reads_a_seven(url, headers=None):
    status, body = fetch(url + INFER, SEVEN, headers)
    return status == 200 and b":7:seven" in body


@pytest.mark.parametrize("values", [{}, {"workers": 2}], ids=["default", "workers"])
def test_a_pod_passes_its_probes_and_drains_within_its_grace_period(objects_for, make_pod, helm_test, address, values):
    objects = objects_for(values)
    pod, url = make_pod(pod_of(objects)), f"http://{address}:8000"
    assert helm_test(objects) == 1
    with pod.running() as container:
        container.wait_until(lambda: pod.probe("startup") == 200)
        assert (pod.probe("readiness"), pod.probe("liveness"), reads_a_seven(url)) == (200, 200, True)
        assert helm_test(objects) == 0

        container.main_process().terminate()
        wait_for(lambda: pod.probe("readiness") == 503)
        time.sleep(2)  # past the server's own default drain
        assert (pod.probe("liveness"), reads_a_seven(url)) == (200, True)
        assert container.wait(pod_of(objects)["terminationGracePeriodSeconds"] - 2) == 0


def test_a_pod_stays_live_while_its_engine_restarts(objects_for, make_pod, address):
    pod = make_pod(pod_of(objects_for({"workers": 2})))
    with pod.running() as container:
        container.wait_until(lambda: pod.probe("startup") == 200)
        children = container.main_process().children()
        assert [set(child.uids()) for child in children] == [{10001}] * 3
        next(child for child in children if child.cmdline()[-1] == "engine").kill()
        wait_for(lambda: pod.probe("readiness") == 503)
        container.wait_until(lambda: pod.probe("liveness") != 200 or pod.probe("readiness") == 200)
        assert (pod.probe("liveness"), reads_a_seven(f"http://{address}:8000")) == (200, True)


def test_models_come_from_a_volume_under_any_name(objects_for, make_pod, address, shared_folder):
    shutil.copytree(DIGITS, shared_folder / "$(JITNEY_PORT) a$$b" / "digits")
    values = {"modelVolume": {"hostPath": {"path": str(shared_folder)}}, "models": ["/models/$(JITNEY_PORT) a$$b"]}
    settings = {"watch": True, "fast-lane": False, "max-queue-bytes": 2**33}
    pod = make_pod(pod_of(objects_for(values | {"settings": settings})))
    with pod.running() as container:
        container.wait_until(lambda: pod.probe("startup") == 200)
        assert reads_a_seven(f"http://{address}:8000")


def test_a_misspelt_setting_stops_the_pod(image, objects_for, make_pod):
    pod = make_pod(pod_of(objects_for({"settings": {"max-body-byte": 1}})))
    result = image.attempt(*pod.command(), env=pod.environment(), volumes=pod.mounts())
    assert (result.returncode, "max-body-byte" in result.stderr) == (2, True)


def test_keys_and_a_certificate_guard_both_ports_but_not_the_probes(
    image, objects_for, make_pod, helm_test, address, tmp_path
):
    subject = ["-subj", "/CN=jitney", "-addext", f"subjectAltName=IP:{address}"]
    files = ["-keyout", "tls.key", "-out", "tls.crt"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files, cwd=tmp_path)
    secrets = {
        "keys": {"api-key": "for-callers\n", "operators": "for-operators"},
        "certificate": {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key")},
    }
    values = {
        "apiKeySecret": {"name": "keys"},
        "adminKeySecret": {"name": "keys", "key": "operators"},
        "tlsSecret": {"name": "certificate"},
        "grpc": {"enabled": True},
        "monitoring": {"serviceMonitor": True},
    }
    caller, operator = ({"authorization": f"Bearer for-{who}"} for who in ("callers", "operators"))
    objects = objects_for(values)
    pod, url = make_pod(pod_of(objects), secrets), f"https://{address}:8000"
    with pod.running() as container:
        container.wait_until(lambda: pod.probe("startup") == 200)
        assert (pod.probe("readiness"), pod.probe("liveness")) == (200, 200)
        assert helm_test(objects) == 0
        health_check = image.config["Healthcheck"]["Test"][1:]
        assert image.attempt(*health_check, env=pod.environment() | {"JITNEY_HOST": address}).returncode == 0
        (scrape,) = objects["ServiceMonitor"]["spec"]["endpoints"]
        assert fetch(f"{scrape['scheme']}://{address}:{pod.port(scrape['port'])}{scrape['path']}")[0] == 200
        assert ssl.get_server_certificate((address, 8000)) == secrets["certificate"]["tls.crt"]

        assert (fetch(url + INFER, SEVEN)[0], reads_a_seven(url, caller)) == (401, True)
        load = f"{url}/v2/repository/models/digits/load"
        assert [fetch(load, b"{}", key)[0] == 200 for key in (caller, operator)] == [False, True]

        with tritonclient.grpc.InferenceServerClient(
            f"{address}:{pod.port('grpc')}", ssl=True, root_certificates=str(tmp_path / "tls.crt")
        ) as client:
            pixels = tritonclient.grpc.InferInput("pixels", [1, 64], "FP32")
            pixels.set_data_from_numpy(np.array([json.loads(SEVEN)["inputs"][0]["data"]], np.float32))
            assert client.infer("digits", [pixels], headers=caller).as_numpy("probabilities").argmax() == 7
            with pytest.raises(tritonclient.grpc.InferenceServerException, match="UNAUTHENTICATED"):
                client.infer("digits", [pixels])


def test_models_come_from_s3(objects_for, make_pod, address, tmp_path):
    port, user, password = free_port(), "test-user", "test-password"
    endpoint = f"http://127.0.0.1:{port}"
    (tmp_path / "minio" / "models").mkdir(parents=True)
    minio = ["server", tmp_path / "minio", f"--address=127.0.0.1:{port}", f"--certs-dir={tmp_path}/certificates"]
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    values = {
        "models": ["s3://models/production"],
        "env": {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1"},
        "envFrom": [{"secretRef": {"name": "s3-keys"}}],
    }
    secrets = {"s3-keys": {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password}}
    with running("minio", *minio, env=os.environ | settings):
        wait_for(lambda: fetch(f"{endpoint}/minio/health/cluster")[0] == 200, 60)
        store = obstore.store.S3Store(
            "models",
            endpoint=endpoint,
            region="us-east-1",
            access_key_id=user,
            secret_access_key=password,
            client_options={"allow_http": True},
        )
        for path in DIGITS.iterdir():
            store.put(f"production/digits/{path.name}", path)
        pod = make_pod(pod_of(objects_for(values)), secrets)
        with pod.running() as container:
            container.wait_until(lambda: pod.probe("startup") == 200)
            assert reads_a_seven(f"http://{address}:8000")


def test_models_come_from_hugging_face(objects_for, make_pod, address):
    variables = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
    values = {"models": ["hf://Xenova/all-MiniLM-L6-v2"], "env": variables | {"SSL_CERT_FILE": AUTHORITIES}}
    pod = make_pod(pod_of(objects_for(values)))
    with pod.running([f"{host_authorities()}:{AUTHORITIES}:ro"]) as container:
        container.wait_until(lambda: pod.probe("startup") == 200, 300)
        _, answer = fetch(f"http://{address}:8000/v1/embeddings", b'{"model": "all-MiniLM-L6-v2", "input": "a taxi"}')
        assert len(json.loads(answer)["data"][0]["embedding"]) == 384


def test_the_serving_runtimes_container_serves_what_kserve_would_mount(objects_for, make_pod, address):
    objects = objects_for({"servingRuntime": {"enabled": True}, "apiKeySecret": {"name": "keys"}})
    pod = make_pod(objects["ServingRuntime"]["spec"], {"keys": {"api-key": "for-callers"}})
    with pod.running([f"{DIGITS.parent}:/mnt/models:ro"]) as container:
        container.wait_until(lambda: pod.probe("readiness") == 200)
        url = f"http://{address}:8080"
        assert (pod.probe("liveness"), fetch(url + INFER, SEVEN)[0]) == (200, 401)
        assert reads_a_seven(url, {"Authorization": "Bearer for-callers"})
