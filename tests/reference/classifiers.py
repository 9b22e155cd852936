"""Saves a sequence classifier for each request on stdin, and answers with the logits that it gives.

A request is {model, out, labels, prompt, completions}. The head is random.
"""

import json
import sys
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerFast


@torch.no_grad()
def answer(request: dict[str, Any]) -> Any:
    torch.manual_seed(0)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(request["model"])
    model = AutoModelForSequenceClassification.from_pretrained(
        request["model"], num_labels=request["labels"], dtype=torch.float32
    ).eval()
    model.score.weight.normal_(std=0.3)
    model.config.pad_token_id = tokenizer.eos_token_id
    model.save_pretrained(request["out"])
    tokenizer.save_pretrained(request["out"])

    def ids_of(completion: str) -> Any:
        if not tokenizer.chat_template:
            return tokenizer(request["prompt"] + completion)["input_ids"]
        turns = [{"role": "user", "content": request["prompt"]}, {"role": "assistant", "content": completion}]
        return tokenizer.apply_chat_template(turns)["input_ids"]

    return [model(torch.tensor([ids_of(each)])).logits[0, -1].item() for each in request["completions"]]


json.dump([answer(request) for request in json.load(sys.stdin)], sys.stdout, allow_nan=False)
