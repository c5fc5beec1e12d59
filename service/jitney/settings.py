"""The server's settings. Each is a flag of `jitney serve`, and a JITNEY_* environment variable."""

import json
import os
import shlex
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from jitney_runtime.batching.batcher import Watch
from jitney_runtime.batching.execute import Shortage
from jitney_runtime.batching.policy import QueueLimits
from jitney_runtime.config.model_yaml import DeviceName
from jitney_runtime.config.options import LoadOptions, default_cache_folder
from jitney_runtime.config.overrides import Overrides, check_override
from jitney_runtime.core.cores import usable_cores


def _gather_overrides(given: object) -> object:
    """The variable holds words, as a command line does. Flags go over it key by key, and do not hide the rest."""
    if isinstance(given, Mapping):
        given = [f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in given.items()]
    words = shlex.split(given) if isinstance(given, str) else given
    if not isinstance(words, list | tuple):
        return words
    return [*(word for word in shlex.split(os.environ.get("JITNEY_SET", "")) if word not in words), *words]


def _check_overrides(overrides: Overrides) -> Overrides:
    return tuple(map(check_override, overrides))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="JITNEY_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    host: Annotated[str, Field(description="Address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535, description="Port to listen on; 0 takes a free one.")] = 8000
    grpc_port: Annotated[int | None, Field(ge=0, le=65535, description="Also serve gRPC, on this port.")] = None
    api_key: Annotated[SecretStr | None, Field(description="Require `Authorization: Bearer` with this key.")] = None
    api_key_file: Annotated[Path | None, Field(description="A file of API keys, one a line.")] = None
    admin_key: Annotated[SecretStr | None, Field(description="Allow loading and unloading, with this key.")] = None
    admin_key_file: Annotated[Path | None, Field(description="A file of admin keys, one a line.")] = None
    tls_cert_file: Annotated[Path | None, Field(description="Serve TLS with this certificate chain, in PEM.")] = None
    tls_key_file: Annotated[Path | None, Field(description="The certificate's private key, in PEM.")] = None
    watch: Annotated[bool, Field(description="Pick up new, changed and removed models.")] = False
    watch_seconds: Annotated[float, Field(ge=0.01, description="Time between looks for changes.")] = 2
    cache_folder: Annotated[Path, Field(description="For downloads from stores, and copies of external weights.")] = (
        default_cache_folder()
    )
    otlp_endpoint: Annotated[str | None, Field(description="Send spans to this collector, by OTLP over HTTP.")] = None
    triton_metrics: Annotated[bool, Field(description="Also report Triton's nv_* metrics.")] = False
    device: Annotated[DeviceName, Field(description="auto, cpu, cuda or cuda:N.")] = "auto"
    threads: Annotated[
        int | None, Field(ge=1, le=1024, description="CPU threads, shared among the models; by default, one a core.")
    ] = None
    set: Annotated[
        Overrides,
        NoDecode,
        BeforeValidator(_gather_overrides),
        AfterValidator(_check_overrides),
        Field(description="Set a key of model.yaml for every model, such as batching.max_rows=8. May be repeated."),
    ] = ()
    drain_seconds: Annotated[
        float, Field(ge=0, description="After SIGTERM, how long to keep serving while readiness fails.")
    ] = 1
    shutdown_seconds: Annotated[float, Field(ge=0, description="After that, how long requests have to finish.")] = 25
    fast_lane: Annotated[bool, Field(description="Answer plain infer requests without going through FastAPI.")] = True
    access_log: Annotated[bool, Field(description="Log every request, not only failures.")] = False
    max_body_bytes: Annotated[int, Field(ge=1, description="Largest body, after decompression.")] = 64 * 2**20
    max_total_body_bytes: Annotated[int, Field(ge=1, description="Most bytes of bodies not yet decoded.")] = 512 * 2**20
    max_upload_seconds: Annotated[float, Field(gt=0, description="Longest time for a request to arrive.")] = 60
    max_json_depth: Annotated[int, Field(ge=4, le=256, description="Deepest nesting in a JSON body.")] = 64
    max_instances: Annotated[int, Field(ge=1, description="Most rows, texts or pictures in one request.")] = 10_000
    max_picture_megapixels: Annotated[float, Field(gt=0, le=170, description="Largest picture.")] = 100
    max_queue_requests: Annotated[int, Field(ge=1, description="Most requests waiting for one model.")] = (
        QueueLimits.max_requests
    )
    max_queue_rows: Annotated[int, Field(ge=1, description="Most rows waiting for one model.")] = QueueLimits.max_rows
    max_queue_bytes: Annotated[int, Field(ge=1, description="Most bytes waiting for one model.")] = (
        QueueLimits.max_bytes
    )
    max_queue_seconds: Annotated[float, Field(gt=0, description="Longest predicted wait in a long queue.")] = (
        QueueLimits.max_seconds
    )
    max_run_seconds: Annotated[float, Field(gt=0, description="A run that takes longer fails liveness.")] = (
        Watch.max_run_seconds
    )
    memory_reserve_bytes: Annotated[
        int, Field(ge=0, description="Memory that loading must leave free on a device.")
    ] = LoadOptions.memory_reserve
    report_folder: Annotated[Path, Field(description="Where reports of running out of memory go.")] = Path(
        tempfile.gettempdir(), "jitney-reports"
    )

    def load_options(self, on_shortage: Callable[[str, Shortage], None]) -> LoadOptions:
        queue = QueueLimits(self.max_queue_requests, self.max_queue_rows, self.max_queue_bytes, self.max_queue_seconds)
        return LoadOptions(
            self.device,
            self.threads or usable_cores(),
            queue,
            self.memory_reserve_bytes,
            Watch(self.max_run_seconds, on_shortage),
            self.cache_folder,
        )
