"""Runs a test against a program, inside the sandbox. A test that only defines checks has them called."""

from __future__ import annotations

import ast
import random
from types import CoroutineType, ModuleType

from read_test import NOTE, note_assertions, refuse_bare_comparison, try_imports, uncalled_functions

TYPE_CHECKING = False  # importing typing would add a third to the start
if TYPE_CHECKING:
    from typing import Any, Callable  # noqa: UP035

GUARD = "_refuse_wildcard"
PLAIN = {int, float, bool, str, bytes, type(None)}


def refuse_wildcard(value: Any) -> Any:
    """Gives the value back, unless it or something in it claims to equal everything."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if type(item) in PLAIN or id(item) in seen or type(item).__module__ == "unittest.mock":
            continue
        seen.add(id(item))
        try:
            is_wildcard = bool(item == object())
        except Exception:  # many an honest __eq__ expects its own type
            is_wildcard = False
        if is_wildcard:
            raise AssertionError("a value equals everything")
        if isinstance(item, (list, tuple, set, frozenset)):
            pending.extend(item)
        elif isinstance(item, dict):
            pending.extend(item.values())
    return value


def guard_comparisons(tree: ast.Module) -> None:
    def guarded(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Constant):
            return node
        name = ast.copy_location(ast.Name(GUARD, ast.Load()), node)
        return ast.copy_location(ast.Call(name, [node], []), node)

    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Eq, ast.In)):
            node.left = guarded(node.left)
            if isinstance(node.ops[0], ast.Eq):
                node.comparators[0] = guarded(node.comparators[0])
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "assertEqual":
            node.args = [arg if isinstance(arg, ast.Starred) else guarded(arg) for arg in node.args]


def call(function: Callable[[], object]) -> None:
    result = function()
    if isinstance(result, CoroutineType):
        import asyncio

        asyncio.run(result)


def run_class(tests: type) -> None:
    import unittest

    if issubclass(tests, unittest.TestCase):
        result = unittest.TestResult()
        unittest.defaultTestLoader.loadTestsFromTestCase(tests).run(result)
        # The program could raise SkipTest itself, so only a decorator's skip is excused.
        for case, _ in result.skipped:
            method = getattr(case, case._testMethodName, None)
            assert any(getattr(marked, "__unittest_skip__", False) for marked in (tests, method))
        assert result.wasSuccessful()
    elif tests.__name__.startswith("Test"):
        call_hook(tests, "setup_class", tests)
        for name in dir(tests):
            if name.startswith("test") and callable(getattr(tests, name)):
                instance = tests()
                method = getattr(instance, name)
                call_hook(instance, "setup_method", method)
                call(method)
                call_hook(instance, "teardown_method", method)


def call_hook(owner: object, name: str, argument: object) -> None:
    """As in pytest, a hook may leave its argument out."""
    if hook := getattr(owner, name, None):
        takes_it = hook.__code__.co_argcount > hasattr(hook, "__self__")
        hook(*[argument] * takes_it)


def prepare(source: str) -> Callable[[ModuleType], bool]:
    """Raises SyntaxError or ValueError for a bad test. The run is False if it missed all assertions."""
    tree = ast.parse(source, "test.py")
    try_imports(tree.body)
    functions = uncalled_functions(tree)
    classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
    guard_comparisons(tree)
    has_assertions = note_assertions(tree)
    if not has_assertions:
        refuse_bare_comparison(tree)
    compiled = compile(tree, "test.py", "exec", dont_inherit=True)
    if "unittest" in source:
        import unittest

        # It would exit, which counts as a failure. The classes are run below.
        vars(unittest)["main"] = lambda *_, **__: None

    has_asserted = False

    def note(value: object) -> object:
        nonlocal has_asserted
        has_asserted = True
        return value

    def run(program: ModuleType) -> bool:
        # A copy, so that the test's helpers do not replace the program's.
        names = {**vars(program), "__name__": "__main__", GUARD: refuse_wildcard, NOTE: note}
        random.seed(0)
        exec(compiled, names)
        for name in functions:
            call(names[name])
        for name in classes:
            run_class(names[name])
        return has_asserted or not has_assertions

    return run
