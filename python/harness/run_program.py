"""Runs one program inside the sandbox. The job comes in on descriptor 3, and the report goes out on it."""

from __future__ import annotations

import contextlib
import json
import os
import random
import resource
import sys
from types import ModuleType

TYPE_CHECKING = False  # importing typing would add a third to the start
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn  # noqa: UP035

CONTROL = 3
FILE_NAME = "main.py"


def confine(job: dict[str, Any]) -> None:
    if job["user"] is not None:
        os.setgroups([])
        os.setgid(job["user"])
        os.setuid(job["user"])
    for kind, wanted in [
        (resource.RLIMIT_AS, job["memory_bytes"]),
        (resource.RLIMIT_NPROC, job["processes"]),
        (resource.RLIMIT_CPU, job["cpu_seconds"]),
        (resource.RLIMIT_NOFILE, 256),
        (resource.RLIMIT_MSGQUEUE, 0),  # type: ignore[attr-defined, unused-ignore]
        (resource.RLIMIT_CORE, 0),
    ]:
        ceiling = resource.getrlimit(kind)[1]
        limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(kind, (limit, limit))


def prepare_test(test: dict[str, Any]) -> Callable[[ModuleType], bool]:
    """No file of ours is in the sandbox, so the runner's modules come as source."""
    for name, source in zip(("read_test", "run_test"), test["runner"]):  # noqa: B905
        sys.modules[name] = ModuleType(name)
        runner = vars(sys.modules[name])
        exec(source, runner)
    try:
        prepared: Callable[[ModuleType], bool] = runner["prepare"](test["source"])
    except (SyntaxError, ValueError) as error:
        os.write(CONTROL, f"bad test: {error}\n".encode(errors="replace"))
        os._exit(1)
    return prepared


def execute(code: str, names: dict[str, Any], echo: bool) -> None:
    if not echo:
        return exec(compile(code, FILE_NAME, "exec", dont_inherit=True), names)
    import ast

    tree = ast.parse(code, FILE_NAME)
    last = [tree.body.pop()] if tree.body and isinstance(tree.body[-1], ast.Expr) else []
    exec(compile(tree, FILE_NAME, "exec", dont_inherit=True), names)
    exec(compile(ast.Interactive(last), FILE_NAME, "single", dont_inherit=True), names)


def fail(error: Exception, code: str) -> NoReturn:
    """Shows only the program's own frames: the paths of the others differ between machines."""
    import traceback

    lines = code.split("\n")
    frames = [
        (FILE_NAME, number, frame.f_code.co_name, "".join(lines[number - 1 : number]))
        for frame, number in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == FILE_NAME and number
    ]
    heading = ["Traceback (most recent call last):\n"] if frames else []
    summary = traceback.format_exception_only(type(error), error)
    sys.stderr.write("".join(heading + traceback.format_list(frames) + summary))
    sys.exit(1)


def main() -> None:
    with open(CONTROL, "rb", closefd=False) as control:
        job = json.loads(control.readline())
    confine(job)
    test = prepare_test(job["test"]) if job["test"] else None
    # Under test the program is a module, so a demonstration behind its `__main__` guard does not run.
    module = ModuleType("solution" if test else "__main__")
    sys.modules["harness"] = sys.modules["__main__"]
    sys.modules["__main__"] = sys.modules[module.__name__] = module
    sys.argv = [FILE_NAME]
    if job["echo"]:  # what was printed before a time limit is still shown
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    random.seed(0)

    os.write(CONTROL, b"started\n")
    if not test:
        os.close(CONTROL)
    with contextlib.suppress(Exception):
        execute(job["preamble"], vars(module), echo=False)
    try:
        execute(job["code"], vars(module), job["echo"])
        if test:
            remark = "" if test(module) else " unchecked"
            os.write(CONTROL, f"{job['test']['proof']}{remark}\n".encode())
            os._exit(0)  # without waiting for threads that the program left
    except Exception as error:
        if test:
            os._exit(1)
        fail(error, job["code"])


if __name__ == "__main__":
    main()
