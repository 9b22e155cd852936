"""Reads pairs of a reference and a completion as JSON, and writes Math-Verify's verdict on each."""

import json
import sys

from math_verify import parse, verify


def main() -> None:
    pairs = json.load(sys.stdin)
    verdicts = [verify(parse(f"$\\boxed{{{pair['reference']}}}$"), parse(pair["text"])) for pair in pairs]
    json.dump(verdicts, sys.stdout)


if __name__ == "__main__":
    main()
