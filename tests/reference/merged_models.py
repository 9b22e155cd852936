"""Answers each {model, adapter, merged, rounded, tokens} on stdin with what transformers makes of it.

`rounded` has the merged checkpoint in other dtypes, by their names in torch.
"""

import json
import sys

import torch
from oracle import Json, load_model, score
from peft import AutoPeftModelForCausalLM, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer


def answer(request: Json) -> Json:
    # No dtype is given: it must come from the checkpoint.
    merged, loading = AutoModelForCausalLM.from_pretrained(request["merged"], output_loading_info=True)
    models = {
        "merged": merged,
        "PeftModel": PeftModel.from_pretrained(load_model(request["model"]), request["adapter"]),
        "AutoPeftModel": AutoPeftModelForCausalLM.from_pretrained(request["adapter"], dtype=torch.float32),
    }
    problems = [f"{kind}: {names}" for kind, names in loading.items() if names]
    for dtype, folder in request["rounded"].items():
        for name, tensor in AutoModelForCausalLM.from_pretrained(folder).state_dict().items():
            expected = merged.state_dict()[name].to(getattr(torch, dtype))
            if tensor.dtype != expected.dtype or not torch.equal(tensor, expected):
                problems.append(f"{name} is not torch's {dtype}")
    ours, theirs = (AutoTokenizer.from_pretrained(request[key]) for key in ("merged", "model"))
    text = "What is 2 + 3, café?"
    if (ours(text), ours.chat_template, ours.eos_token) != (
        theirs(text),
        theirs.chat_template,
        theirs.eos_token,
    ):
        problems.append("the tokenizer differs")
    logprobs = {name: score(model.eval(), request["tokens"])["logprobs"] for name, model in models.items()}
    return {"logprobs": logprobs, "problems": problems}


json.dump([answer(request) for request in json.load(sys.stdin)], sys.stdout, allow_nan=False)
