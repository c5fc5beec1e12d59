"""Builds and runs the Dockerfile with buildah, needing no registry, daemon or container runtime."""

import contextlib
import json
import shutil
import ssl
import time
from pathlib import Path

import psutil

from tests.deploy.programs import attempt, run, running
from tests.support.outside import ROOT
from tests.support.servers import wait_for

BASE = "localhost/debian-base"
# Where a container finds this machine's certificate authorities, which a package cache may need.
AUTHORITIES = "/run/authorities.pem"


def host_authorities():
    return Path(ssl.get_default_verify_paths().cafile).resolve()


class Builder:
    def __init__(self, folder):
        self._folder = folder
        self.buildah = ["buildah", "--storage-driver=vfs", f"--root={folder}/root", f"--runroot={folder}/run"]

    def make_base(self):
        """A stand-in for debian:bookworm-slim, which is also a minimal Debian without its documents."""
        tree = self._folder / "base"
        run("debootstrap", "--variant=minbase", "bookworm", tree, timeout=900)
        for name in ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man", "var/cache/apt"):
            shutil.rmtree(tree / name)
        shutil.rmtree(tree / "var/lib/apt/lists")
        container = run(*self.buildah, "from", "scratch").strip()
        run(*self.buildah, "add", container, tree, "/")
        run(
            *self.buildah,
            "config",
            "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            container,
        )
        run(*self.buildah, "commit", "--rm", "--format=docker", container, BASE)

    def build(self, target):
        name, pip_settings = f"localhost/jitney-{target}", self._folder / "pip.conf"
        pip_settings.write_text(f"[global]\ncert = {AUTHORITIES}\ntimeout = 180\n")
        run(
            *self.buildah,
            *("build", "--isolation=chroot", "--format=docker", "--pull-never", f"--build-arg=BASE_IMAGE={BASE}"),
            *(f"--volume={host_authorities()}:{AUTHORITIES}:ro", f"--volume={pip_settings}:/etc/pip.conf:ro"),
            *(f"--target={target}", f"--tag={name}", ROOT),
            timeout=1800,
        )
        return Image(self.buildah, name)

    def tag(self, image, name):
        run(*self.buildah, "tag", image.name, name)

    def build_folder(self, folder, name):
        """A Dockerfile that installs nothing."""
        flags = ["--isolation=chroot", "--format=docker", "--pull-never"]
        run(*self.buildah, "build", *flags, f"--tag={name}", folder, timeout=600)
        return Image(self.buildah, name)


class Image:
    def __init__(self, buildah, name):
        self._buildah, self.name = buildah, name
        self.config = json.loads(run(*buildah, "inspect", "--type=image", name))["Docker"]["config"]
        self._container = run(*buildah, "from", "--pull-never", name, timeout=600).strip()
        self.root = Path(run(*buildah, "mount", self._container).strip())

    def size(self):
        return int(run("du", "--summarize", "--bytes", self.root).split()[0])

    def files(self):
        """Those that the image's user could have written, and when each was."""
        stats = {path: path.lstat() for path in self.root.rglob("*")}
        return {path: stat.st_mtime_ns for path, stat in stats.items() if stat.st_uid != 0}

    def attempt(self, *command, **options):
        return attempt(*self._command(command, **options))

    @contextlib.contextmanager
    def running(self, *command, **options):
        with running(*self._command(command, **options)) as buildah:
            container = Container(buildah)
            try:
                yield container
            finally:
                for process in container.processes():
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()

    def _command(self, command, env=None, volumes=()):
        return [
            *(*self._buildah, "run", "--isolation=chroot", "--cap-drop=all", "--no-hosts"),
            *(f"--env={name}={value}" for name, value in (env or {}).items()),
            *(f"--volume={volume}" for volume in volumes),
            *(self._container, "--", *command),
        ]


class Container:
    def __init__(self, buildah):
        self._buildah = buildah

    def is_running(self):
        return self._buildah.poll() is None

    def processes(self):
        return psutil.Process(self._buildah.pid).children(recursive=True) if self.is_running() else []

    def main_process(self):
        """The first one that is not a helper of buildah's."""
        return next(process for process in self.processes() if not process.cmdline()[0].startswith("buildah"))

    def wait_until(self, condition, seconds=120):
        wait_for(lambda: time.sleep(0.1) or not self.is_running() or condition(), seconds)
        assert self.is_running(), "the container ended"

    def wait(self, seconds):
        return self._buildah.wait(seconds)
