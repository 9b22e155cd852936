"""A local server for the length of a `with` block."""

import os
import secrets
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .client import Client
from .errors import CoppiceError, invalid

_READY = "listening on "
_GRACE_S = 10

_Argument = str | os.PathLike[str]


@contextmanager
def serve(
    model: _Argument, *flags: _Argument, command: Sequence[_Argument] = ("coppice",)
) -> Iterator[Client]:
    """Runs `coppice serve` on a free loopback port, with a key that only the yielded client has."""
    if isinstance(command, str):
        raise invalid("command", 'a list such as ["node_modules/.bin/coppice"]', command)
    key = secrets.token_hex()
    try:
        process = subprocess.Popen(
            [*command, "serve", "--model", model, "--port", "0", *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env={**os.environ, "COPPICE_API_KEY": key},
            text=True,
        )
    except OSError as cause:
        remedy = "install the npm package coppice, or pass `command`"
        raise CoppiceError("UNAVAILABLE", f"cannot run {command[0]}: {cause.strerror}; {remedy}") from cause
    with process:
        try:
            line = next((line for line in process.stdout or () if line.startswith(_READY)), None)
            if line is None:
                ending = f"ended with status {process.wait()} before it listened; see its message on stderr"
                raise CoppiceError("UNAVAILABLE", f"coppice serve {ending}")
            yield Client(line.removeprefix(_READY).strip(), api_key=key)
        finally:
            process.terminate()
            try:
                process.wait(_GRACE_S)
            except subprocess.TimeoutExpired:
                process.kill()
