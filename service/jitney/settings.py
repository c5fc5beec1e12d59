"""The server's settings. Each one's flag, JITNEY_* variable and row in the manual come from here."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError, ValidatorFunctionWrapHandler, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from jitney_runtime.config.options import Options, setting
from jitney_runtime.core.errors import quote

MOST_WORKERS = 256
_KEYS, _TLS, _MEMORY = "security.md#keys", "security.md#tls", "memory.md"


class Settings(BaseSettings, Options):
    model_config = SettingsConfigDict(env_prefix="JITNEY_", env_ignore_empty=True, enable_decoding=False)

    host: str = setting("127.0.0.1", "Address to listen on.")
    port: int = setting(8000, "Port to listen on; 0 takes a free one.", ge=0, le=65535)
    root_path: str = setting("", "The prefix under which a proxy serves this, such as /ml.", see="#behind-a-proxy")
    grpc_port: int | None = setting(None, "Also serve gRPC, on this port.", see="grpc.md", ge=0, le=65535)
    workers: Annotated[int, Field(ge=0, le=MOST_WORKERS)] | Literal["auto"] = setting(
        "auto", "Processes that speak HTTP and gRPC for one engine; 0 is a single process.", see="workers.md"
    )
    api_key: SecretStr | None = setting(None, "Require `Authorization: Bearer` with this key.", see=_KEYS)
    api_key_file: Path | None = setting(None, "A file of API keys, one a line.", see=_KEYS)
    admin_key: SecretStr | None = setting(None, "Allow loading and unloading, with this key.", see=_KEYS)
    admin_key_file: Path | None = setting(None, "A file of admin keys, one a line.", see=_KEYS)
    tls_cert_file: Path | None = setting(None, "Serve TLS with this certificate chain, in PEM.", see=_TLS)
    tls_key_file: Path | None = setting(None, "The certificate's private key, in PEM.", see=_TLS)
    max_body_bytes: int = setting(2**26, "Largest body, after decompression.", ge=1)
    max_memory_bytes: int | None = setting(
        None,
        "Most memory that calls hold together, from their bodies to their unsent replies.",
        see=_MEMORY,
        shown="1 GiB, or a quarter of the cgroup's limit if that is less",
        ge=1,
    )
    max_total_body_bytes: int = setting(2**29, "Most bytes of bodies not yet decoded.", see=_MEMORY, ge=1)
    max_grpc_calls: int = setting(1024, "Most gRPC messages on their way in, and open streams.", see=_MEMORY, ge=1)
    max_upload_seconds: float = setting(
        60, "Longest time from a request's first byte to its last, and longest stall in reading a reply.", gt=0
    )
    max_json_depth: int = setting(64, "Deepest nesting in a JSON body.", ge=4, le=256)
    max_instances: int = setting(
        10_000, "Most rows, texts, windows or pictures in a request, except on /v2/models.", ge=1
    )
    max_strings: int = setting(2**19, "Most strings in a request.", see="security.md#limits", ge=1)
    max_picture_megapixels: float = setting(100, "Largest picture.", gt=0, le=170)
    drain_seconds: float = setting(1, "After SIGTERM, how long to keep serving while readiness fails.", ge=0)
    shutdown_seconds: float = setting(25, "After that, how long requests have to finish.", ge=0)
    fast_lane: bool = setting(True, "Answer plain infer requests without going through FastAPI.")
    access_log: bool = setting(False, "Log every inference request, not only failures.")
    otlp_endpoint: str | None = setting(None, "Send spans to this collector, by OTLP over HTTP.", see="#tracing")
    triton_metrics: bool = setting(False, "Also report Triton's nv_* metrics.", see="#metrics")

    @property
    def models_may_come(self) -> bool:
        """Whether a server with no model yet should wait for one."""
        return self.watch or self.admin_key is not None or self.admin_key_file is not None

    @field_validator("root_path")
    @classmethod
    def _check_root_path(cls, given: str) -> str:
        if not re.fullmatch(r"(/(?!\.+(/|$))[A-Za-z0-9._~-]+)*/?", given):
            raise ValueError("it must be a path such as /ml/models, of letters, digits and . _ ~ -")
        return given.removesuffix("/")

    @field_validator("workers", mode="wrap")
    @classmethod
    def _check_workers(cls, given: Any, check: ValidatorFunctionWrapHandler) -> Any:
        """A union would give an error for each of its members."""
        try:
            return check(given)
        except ValidationError:
            raise ValueError(f"expected auto or a number from 0 to {MOST_WORKERS}, got {quote(str(given))}") from None

    @field_validator("set", mode="before")
    @classmethod
    def _gather_overrides(cls, given: Any) -> Any:
        """The variable holds words, as a command line does. Flags go over it key by key, and do not hide the rest."""
        if isinstance(given, Mapping):
            given = [f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in given.items()]
        words = shlex.split(given) if isinstance(given, str) else given
        if not isinstance(words, list | tuple):
            return words
        return [*(word for word in shlex.split(os.environ.get("JITNEY_SET", "")) if word not in words), *words]
