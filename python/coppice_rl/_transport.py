"""HTTP, with a connection for each request, so that threads and forked processes can share a client."""

import json
import random
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

from .errors import CoppiceError, invalid

_FIRST_DELAY_S = 0.25
_LONGEST_DELAY_S = 30.0


@dataclass(frozen=True)
class Body:
    length: int
    chunks: Callable[[], Iterable[bytes | memoryview]]
    """Called again for each attempt. A chunk need only be valid until the next one is taken."""
    content_type: str = "application/octet-stream"


def json_body(fields: Mapping[str, object]) -> Body:
    """Leaves out the fields that are None. Arrays and tensors become lists."""

    def encode(name: str, value: object) -> str:
        try:
            return f'"{name}":{json.dumps(value, allow_nan=False, default=lambda array: array.tolist())}'
        except (AttributeError, TypeError, ValueError):
            raise invalid(name, "finite numbers, strings, lists or dicts", value) from None

    members = ",".join(encode(name, value) for name, value in fields.items() if value is not None)
    data = f"{{{members}}}".encode()
    return Body(len(data), lambda: [data], "application/json")


class Transport:
    def __init__(self, url: str, api_key: str | None, timeout: float | None, retries: int) -> None:
        try:
            parts = urlsplit(url)
            _ = parts.port  # raises unless it is a number
        except (AttributeError, ValueError):
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise invalid("url", "an address such as http://127.0.0.1:8000", url)
        # Neither message shows the value, since it holds a secret.
        if "@" in parts.netloc:
            raise CoppiceError("INVALID_ARGUMENT", "url: expected no credentials in it; pass api_key")
        if api_key and not (isinstance(api_key, str) and api_key.isascii() and api_key.isprintable()):
            raise CoppiceError("INVALID_ARGUMENT", "api_key: expected printable ASCII, without a line break")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < 1e9):
            raise invalid("timeout", "a positive number of seconds, or None", timeout)
        if not (isinstance(retries, int) and retries >= 0):
            raise invalid("retries", "an integer of at least 0", retries)
        self._connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._address = parts.netloc
        self._root = parts.path.rstrip("/").removesuffix("/v1")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout = timeout
        self._retries = retries
        self.url = f"{parts.scheme}://{parts.netloc}{self._root}"

    def request(self, method: str, route: str, body: Body | None = None, **query: str | None) -> Any:
        """The reply's JSON, or its text if it has another type. Only a 503 is retried: nothing was done."""
        given = urlencode({name: value for name, value in query.items() if value is not None})
        target = f"{self._root}{route}{'?' if given else ''}{given}"
        response, content = self._exchange(method, target, body)
        for attempt in range(self._retries):
            if response.status != 503:
                break
            time.sleep(_delay(attempt, response.getheader("Retry-After", "")))
            response, content = self._exchange(method, target, body)
        if response.status != 200:
            raise _refusal(f"{method} {self.url}{route}", response.status, content)
        return content

    def _exchange(self, method: str, target: str, body: Body | None) -> tuple[HTTPResponse, Any]:
        headers = dict(self._headers)
        if body:
            headers |= {"Content-Type": body.content_type, "Content-Length": str(body.length)}
        try:
            with closing(self._connect(self._address, timeout=self._timeout)) as connection:
                connection.connect()
                # A server that refuses an upload may hang up before its end. Its reply says why.
                with suppress(ConnectionError):
                    connection.request(method, target, body.chunks() if body else None, headers)
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
            is_json = response.getheader("Content-Type", "").startswith("application/json")
            return response, json.loads(text) if is_json else text
        except (OSError, HTTPException, json.JSONDecodeError) as cause:
            raise CoppiceError("UNAVAILABLE", f"no answer from {self.url}: {cause}") from cause


def _delay(attempt: int, retry_after: str) -> float:
    """Jittered, so that the processes of one job do not come back together."""
    backoff = _FIRST_DELAY_S * 2.0 ** min(attempt, 16)
    asked = int(retry_after) if retry_after.isdecimal() else 0
    # A generator of its own leaves the trainer's seeded one alone.
    return min(max(backoff, asked), _LONGEST_DELAY_S) * random.SystemRandom().uniform(1, 1.25)


def _refusal(request: str, status: int, content: Any) -> CoppiceError:
    error = content.get("error") if isinstance(content, dict) else None
    if isinstance(error, dict) and isinstance(error.get("code"), str):
        return CoppiceError(error["code"], str(error.get("message")), status)
    return CoppiceError("UNAVAILABLE", f"{request} answered {status}: {str(content)[:200]}", status)
