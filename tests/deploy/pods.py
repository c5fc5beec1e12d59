"""Does a kubelet's part for one rendered pod: its arguments, variables, volumes and probes, on the real image."""

import math
import random
import re

from tests.deploy.programs import fetch


def own_address():
    """A loopback address for one pod alone, so that it can have the chart's own ports."""
    return "127." + ".".join(str(random.SystemRandom().randrange(2, 255)) for _ in range(3))


class Pod:
    def __init__(self, spec, image, folder, address, secrets=None):
        """`secrets` is {name: {key: text}}."""
        self._image, self._folder, self._address, self._secrets = image, folder, address, secrets or {}
        (self._container,) = spec["containers"]
        self._volumes = {volume["name"]: self._make_volume(volume) for volume in spec.get("volumes", [])}

    def command(self):
        words = [*self._container.get("command", self._image.config["Entrypoint"]), *self._container.get("args", [])]
        return [self._expand(word, self.environment()) for word in words]

    def environment(self):
        variables = {}
        for source in self._container.get("envFrom", []):
            variables |= self._secrets[source["secretRef"]["name"]]
        for variable in self._container.get("env", []):
            source = variable.get("valueFrom")
            variables[variable["name"]] = (
                self._look_up(source) if source else self._expand(variable["value"], variables)
            )
        return variables

    def mounts(self):
        mounts = []
        for mount in self._container.get("volumeMounts", []):
            source = self._volumes[mount["name"]]
            if "subPath" in mount:
                source = _writable(source / mount["subPath"])
            mounts.append(f"{source}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}")
        return mounts

    def running(self, extra_mounts=()):
        return self._image.running(*self.command(), env=self.environment(), volumes=[*self.mounts(), *extra_mounts])

    def port(self, name_or_number):
        named = {port.get("name"): port["containerPort"] for port in self._container["ports"]}
        return named.get(name_or_number, name_or_number)

    def probe(self, kind):
        get = self._container[f"{kind}Probe"]["httpGet"]
        return fetch(f"{get.get('scheme', 'http').lower()}://{self._address}:{self.port(get['port'])}{get['path']}")[0]

    @staticmethod
    def _expand(text, variables):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda match: variables.get(match[1], match[0]) if match[1] else "$", text)

    def _look_up(self, source):
        if secret := source.get("secretKeyRef"):
            return self._secrets[secret["name"]][secret["key"]]
        group, resource = source["resourceFieldRef"]["resource"].split(".")
        return str(math.ceil(self._container["resources"][group][resource]))

    def _make_volume(self, volume):
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        folder = _writable(self._folder / volume["name"])
        for source in [] if "emptyDir" in volume else volume["projected"]["sources"]:
            for item in source["secret"]["items"]:
                (folder / item["path"]).write_text(self._secrets[source["secret"]["name"]][item["key"]])
        return folder


def _writable(folder):
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o777)
    return folder
