"""Who may call what. HTTP's two lanes and gRPC all ask here, before they read a body."""

import hashlib
import re
from pathlib import Path

from pydantic import SecretStr

from jitney.serving.failures import ForbiddenError, UnauthorizedError
from jitney.settings import Settings
from jitney_runtime.core.errors import JitneyError


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._api = _digests("--api-key", settings.api_key, settings.api_key_file)
        self._admin = _digests("--admin-key", settings.admin_key, settings.admin_key_file)
        if self._api & self._admin:
            raise JitneyError("the API key and the admin key must differ, or every caller could unload models")
        self.are_required = bool(self._api)
        self.has_admin = bool(self._admin)

    def allow(self, authorization: bytes | None) -> bool:
        return not self._api or (given := _presented(authorization)) in self._api or given in self._admin

    def check(self, authorization: bytes | None) -> None:
        if not self.allow(authorization):
            raise _refusal("API", authorization)

    def check_admin(self, authorization: bytes | None) -> None:
        if not self._admin:
            raise ForbiddenError("loading and unloading are off; start the server with --admin-key")
        if (given := _presented(authorization)) in self._api:
            raise ForbiddenError("this needs the admin key, not the API key")
        if given not in self._admin:
            raise _refusal("admin", authorization)


def _refusal(kind: str, authorization: bytes | None) -> UnauthorizedError:
    problem = f"the {kind} key is wrong" if _presented(authorization) else f"this needs the {kind} key"
    return UnauthorizedError(f"{problem}; send it as `Authorization: Bearer KEY`")


def _presented(authorization: bytes | None) -> bytes | None:
    scheme, _, key = (authorization or b"").partition(b" ")
    return _digest(key.strip()) if scheme.lower() == b"bearer" else None


def _digest(key: bytes) -> bytes:
    """Digests are what is compared, so the time that it takes tells nothing of a key."""
    return hashlib.sha256(key).digest()


def _digests(flag: str, key: SecretStr | None, file: Path | None) -> set[bytes]:
    if key is not None and file is not None:
        raise JitneyError(f"give {flag} or {flag}-file, not both")
    if file is not None:
        try:
            text = file.expanduser().read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise JitneyError(f"cannot read {flag}-file {file}: {cause}") from None
        keys = [line.strip() for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    elif key is not None:
        keys = [key.get_secret_value().strip()]
    else:
        return set()
    if not keys or not all(re.fullmatch("[!-~]+", each) for each in keys):
        raise JitneyError(f"{file or flag} must hold a key, in printable ASCII with no spaces")
    return {_digest(each.encode()) for each in keys}
