"""A real Kubernetes control plane on loopback. It has no node, so pods are admitted but never run."""

import contextlib
import json
import os
import secrets

from tests.deploy.chart import NAMESPACE
from tests.deploy.programs import attempt, fetch, free_port, run, running
from tests.support.servers import wait_for


class Cluster:
    def __init__(self, folder):
        self._env = os.environ | {"KUBECONFIG": str(folder / "kubeconfig"), "HOME": str(folder)}

    def run(self, name, *arguments, **options):
        return run(name, *arguments, env=self._env, **options)

    def get(self, *arguments):
        return json.loads(self.run("kubectl", "get", "--output=json", *arguments))

    def apply(self, found):
        self.run("kubectl", "apply", "--filename=-", input=json.dumps(found))

    def objections(self, manifest):
        """`helm lint` and `helm install --dry-run=server` both let a misspelt field through. This does not."""
        strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        result = attempt("kubectl", "apply", *strictly, "--filename=-", input=manifest, env=self._env)
        return result.stderr if result.returncode else ""


@contextlib.contextmanager
def control_plane(folder):
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token, key = free_port(), secrets.token_hex(), folder / "accounts.key"
    run("openssl", "genrsa", "-out", key, 2048)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    _write_kubeconfig(folder, port, token)
    etcd = [
        *(f"--data-dir={folder}/etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"),
    ]
    api_server = [
        *(f"--etcd-servers={store}", f"--cert-dir={folder}", f"--token-auth-file={folder}/tokens.csv"),
        *("--bind-address=127.0.0.1", f"--secure-port={port}", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        "--service-account-issuer=https://localhost",
    ]
    controllers = [
        *(f"--kubeconfig={folder}/kubeconfig", "--secure-port=0", "--leader-elect=false"),
        "--controllers=deployment,replicaset,serviceaccount,garbagecollector",
    ]
    with running("etcd", *etcd), running("kube-apiserver", *api_server):
        ready = f"https://127.0.0.1:{port}/readyz"
        wait_for(lambda: fetch(ready, headers={"Authorization": f"Bearer {token}"})[0] == 200, 120)
        with running("kube-controller-manager", *controllers):
            cluster = Cluster(folder)
            _furnish(cluster)
            yield cluster


def _write_kubeconfig(folder, port, token):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(config))


def _furnish(cluster):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
    cluster.apply(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"}
    )
    wait_for(lambda: cluster.get("serviceaccounts")["items"], 60)
    cluster.run("kubectl", "create", "serviceaccount", "models")
