"""A local server for the length of a `with` block."""

import os
import secrets
import subprocess
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from .client import Client
from .errors import CoppiceError, invalid

_READY = "listening on "
_GRACE_S = 10
_OWN_FLAGS = ("--api-key", "--weights-root")

_Argument = str | os.PathLike[str]

_servers: "weakref.WeakSet[subprocess.Popen[str]]" = weakref.WeakSet()


def _close_stdins() -> None:
    """A server ends with its stdin, which a forked worker that outlives this process must not hold open."""
    for process in _servers:
        if process.stdin:
            process.stdin.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_stdins)


@contextmanager
def serve(
    model: _Argument,
    *flags: _Argument,
    command: Sequence[_Argument] = ("coppice",),
    weights_root: _Argument | None = None,
    precision: Literal["exact", "bf16", "int8"] | None = None,
    kv_dtype: Literal["f32", "f16", "bf16", "int8"] | None = None,
) -> Iterator[Client]:
    """Runs `coppice serve` on a free loopback port, with a key that only the yielded client has.

    Updates pass through `weights_root`, by default a temporary folder. Adapters must lie inside it.
    """
    if isinstance(command, str) or not command:
        raise invalid("command", 'a list such as ["node_modules/.bin/coppice"]', command)
    for flag in map(str, flags):
        if flag.partition("=")[0] in _OWN_FLAGS:
            raise invalid("flags", f"none of {', '.join(_OWN_FLAGS)}, which serve() sets", flag)
    numerics = {"--precision": precision, "--kv-dtype": kv_dtype}
    flags += tuple(f"{flag}={value}" for flag, value in numerics.items() if value is not None)
    key = secrets.token_hex()
    with tempfile.TemporaryDirectory(prefix="coppice-") as temporary:
        root = weights_root or temporary
        arguments = ["serve", "--model", model, "--port", "0", "--weights-root", root, "--until-stdin-ends"]
        with _running([*command, *arguments, *flags], key) as url:
            yield Client(url, api_key=key, weights_root=root)


@contextmanager
def _running(command: list[_Argument], key: str) -> Iterator[str]:
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "COPPICE_API_KEY": key},
            text=True,
        )
    except OSError as cause:
        remedy = "install the npm package coppice, or pass `command`"
        raise CoppiceError("UNAVAILABLE", f"cannot run {command[0]}: {cause.strerror}; {remedy}") from cause
    _servers.add(process)
    with process:
        try:
            line = next((line for line in process.stdout or () if line.startswith(_READY)), None)
            if line is None:
                ending = f"ended with status {process.wait()} before it listened; see its message on stderr"
                raise CoppiceError("UNAVAILABLE", f"coppice serve {ending}")
            yield line.removeprefix(_READY).strip()
        finally:
            process.terminate()
            try:
                process.wait(_GRACE_S)
            except subprocess.TimeoutExpired:
                process.kill()
