"""What transformers computes in float32: the values that Coppice must reproduce.

As a script, it answers a JSON list of requests on stdin, since its imports are slow:
{model, sequences: [{tokens, temperature}], texts, chats: [{messages, ...}], tokenizerAsSaved}.
"""

import json
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

Json = dict[str, Any]


def load_model(name_or_folder: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(name_or_folder, dtype=torch.float32)


@torch.inference_mode()
def score(model: Any, tokens: list[int], temperature: float = 1.0) -> Json:
    """The logprob of each of tokens[1:], and the entropy of the distribution it came from."""
    ids = torch.tensor(tokens)
    # The softmax is in float64, so that only the model's own rounding is in the result.
    logprobs = (model(ids[None]).logits[0, :-1].double() / temperature).log_softmax(-1)
    return {
        "tokens": tokens,
        "logprobs": logprobs.gather(-1, ids[1:, None])[:, 0].tolist(),
        "entropy": (-(logprobs.exp() * logprobs).sum(-1)).tolist(),
    }


def encode(tokenizer: Any, text: str) -> Json:
    ids = tokenizer.encode(text)
    return {
        "text": text,
        "ids": ids,
        "bareIds": tokenizer.encode(text, add_special_tokens=False),
        "decoded": tokenizer.decode(ids),
        "decodedBare": tokenizer.decode(ids, skip_special_tokens=True),
    }


def chat(tokenizer: Any, case: Json) -> Json:
    ids = tokenizer.apply_chat_template(
        case["messages"],
        tools=case.get("tools"),
        add_generation_prompt=case.get("addGenerationPrompt", True),
        return_dict=False,
        **case.get("templateArgs", {}),
    )
    return {**case, "ids": ids}


def answer(request: Json) -> Json:
    sequences = request.get("sequences", [])
    model = load_model(request["model"]) if sequences else None
    tokenizer_class = PreTrainedTokenizerFast if request.get("tokenizerAsSaved") else AutoTokenizer
    tokenizer = tokenizer_class.from_pretrained(request["model"])
    return {
        "sequences": [score(model, **sequence) for sequence in sequences],
        "encodings": [encode(tokenizer, text) for text in request.get("texts", [])],
        "chats": [chat(tokenizer, case) for case in request.get("chats", [])],
    }


if __name__ == "__main__":
    json.dump([answer(request) for request in json.load(sys.stdin)], sys.stdout, allow_nan=False)
