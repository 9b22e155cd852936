"""Runs a local task through lm-evaluation-harness twice: on a server, and on transformers.

Reads {url, model, folder} from stdin, and writes each back end's log-likelihoods and greedy flags.
"""

import contextlib
import json
import sys
from typing import Any

import datasets
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI

ROWS = [
    {"question": "Hazel is cut back to its", "choices": ["stump", "tallest branch", "café"], "label": 0},
    {"question": "Seven and five make", "choices": ["eleven", "twelve", "75 🌳"], "label": 1},
    {"question": "Charcoal is made from", "choices": ["rain", "glass and sand", "wood"], "label": 2},
]


def responses(model: Any) -> list[tuple[float, bool]]:
    task = ConfigurableTask(
        config={
            "task": "woodland",
            "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(ROWS)},
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": "question",
            "doc_to_choice": "choices",
            "doc_to_target": "label",
            "metric_list": [{"metric": "acc"}],
        }
    )
    rows = evaluate(model, {"woodland": task}, bootstrap_iters=0)["samples"]["woodland"]
    return [response for row in rows for response in row["filtered_resps"]]


def main() -> None:
    request = json.load(sys.stdin)
    with contextlib.redirect_stdout(sys.stderr):
        served = LocalCompletionsAPI(
            base_url=f"{request['url']}/v1/completions", model=request["model"], batch_size=4, max_retries=1
        )
        local = HFLM(request["folder"], dtype="float32", device="cpu", add_bos_token=False)
        results = {
            "tokenizer": served.tokenizer_backend,
            "served": responses(served),
            "local": responses(local),
        }
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
