"""Runs the test_*.py files here for client.check.ts, whose results come on stdin. Arguments select tests."""

import json
import os
import sys
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[1:1] = [str(HERE.parents[1] / "python"), str(HERE.parents[1] / "examples")]
os.environ.update(HF_HUB_OFFLINE="1", TRL_EXPERIMENTAL_SILENCE="1", OMP_NUM_THREADS="1", TQDM_DISABLE="1")
os.environ.pop("COPPICE_API_KEY", None)


def main() -> None:
    import support

    assert not {"torch", "trl", "pyarrow"} & sys.modules.keys(), "importing coppice_rl must stay light"
    support.EXPECTED.update(json.load(sys.stdin))
    report, sys.stdout = sys.stdout, sys.stderr
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*" for pattern in sys.argv[1:]] or None
    with support.RESOURCES:
        result = unittest.TextTestRunner(verbosity=2).run(loader.discover(str(HERE)))
    failures = [f"{test}\n{trace}" for test, trace in result.errors + result.failures]
    json.dump({"count": result.testsRun, "failures": failures}, report)


if __name__ == "__main__":
    main()
