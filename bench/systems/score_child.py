"""Scores the sequences that arrive as a line of JSON with transformers. Arguments: folder, threads."""

# mypy: untyped-calls-exclude=transformers

import json
import sys
import time
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM
from transformers.utils import logging


def run(model: Any, request: dict[str, Any]) -> dict[str, Any]:
    start = time.perf_counter()
    sequences, size = request["sequences"], request["batchSize"]
    ids = [torch.tensor(each["prompt"] + each["completion"]) for each in sequences]
    order = sorted(range(len(ids)), key=lambda i: len(ids[i]))
    scores: list[list[list[float]]] = [[] for _ in ids]
    for at in range(0, len(order), size):
        batch = order[at : at + size]
        # Causal attention never sees padding on the right, and is faster without a mask.
        padded = pad_sequence([ids[i][:-1] for i in batch], batch_first=True)
        hidden = model.base_model(padded, use_cache=False).last_hidden_state
        for row, i in enumerate(batch):
            # Logits are computed for the completion alone.
            first = len(sequences[i]["prompt"])
            logprobs = model.lm_head(hidden[row, first - 1 : len(ids[i]) - 1]).log_softmax(-1)
            chosen = logprobs.gather(-1, ids[i][first:, None])[:, 0]
            scores[i] = [chosen.tolist(), logprobs.exp().mul_(logprobs).sum(-1).neg_().tolist()]
    return {"seconds": time.perf_counter() - start, "scores": scores}


def main() -> None:
    folder, threads = sys.argv[1:]
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    torch.set_num_threads(int(threads))
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="sdpa")
    with torch.inference_mode():
        for line in sys.stdin:
            print(json.dumps(run(model, json.loads(line)), allow_nan=False), flush=True)


if __name__ == "__main__":
    main()
