"""Saves a random PEFT adapter for each request on stdin, and answers with the logprobs that it gives.

A request is {model, out, tokens, dtype, config}, where config holds arguments of LoraConfig.
"""

import json
import sys
from typing import Any

import torch
from oracle import load_model, score
from peft import LoraConfig, get_peft_model


def answer(request: dict[str, Any]) -> Any:
    torch.manual_seed(0)
    model = get_peft_model(load_model(request["model"]), LoraConfig(**request["config"])).eval()
    dtype = getattr(torch, request["dtype"])
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.03)
        if "lora_" in name:
            parameter.data = parameter.data.to(dtype)
    model.save_pretrained(request["out"])
    return score(model.float(), request["tokens"])["logprobs"]


json.dump([answer(request) for request in json.load(sys.stdin)], sys.stdout, allow_nan=False)
