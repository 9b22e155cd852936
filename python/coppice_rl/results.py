"""What the server answers, as typed values."""

import math
from dataclasses import dataclass
from typing import Any, Literal

# JSON has no infinity, so the server sends this for the logprob of an impossible token.
_IMPOSSIBLE = -9999


@dataclass(frozen=True)
class TopLogprobs:
    """The likeliest tokens at one position, best first."""

    tokens: list[int]
    logprobs: list[float]


@dataclass(frozen=True)
class Completion:
    """One sample. Every list but `prompt_tokens` aligns with `tokens`, which includes the EOS or the stop."""

    prompt_tokens: list[int]
    tokens: list[int]
    text: str
    logprobs: list[float]
    """log softmax(logits / temperature) over the whole vocabulary: what a trainer recomputes."""
    sampling_logprobs: list[float]
    """Under the distribution that was drawn from, after penalties and filters."""
    entropy: list[float]
    versions: list[int]
    finish_reason: Literal["stop", "length", "abort"]
    sampling: dict[str, Any]
    raw_logprobs: list[float] | None
    top_logprobs: list[TopLogprobs] | None


@dataclass(frozen=True)
class Score:
    tokens: list[int]
    logprobs: list[float]
    entropy: list[float]
    version: int
    top_logprobs: list[TopLogprobs] | None


@dataclass(frozen=True)
class Model:
    id: str
    version: int
    """Of the weights that serve now; 0 for those loaded."""
    fingerprint: str
    """Of the checkpoint as it was loaded."""
    vocab_size: int
    max_model_len: int
    eos_token_ids: list[int]


def to_completion(reply: dict[str, Any]) -> Completion:
    raw = reply.get("raw_logprobs")
    return Completion(
        prompt_tokens=reply["prompt_tokens"],
        tokens=reply["tokens"],
        text=reply["text"],
        logprobs=_floats(reply["logprobs"]),
        sampling_logprobs=_floats(reply["sampling_logprobs"]),
        entropy=_floats(reply["entropy"]),
        versions=reply["versions"],
        finish_reason=reply["finish_reason"],
        sampling=reply["sampling"],
        raw_logprobs=None if raw is None else _floats(raw),
        top_logprobs=_top_logprobs(reply),
    )


def to_score(reply: dict[str, Any]) -> Score:
    logprobs, entropy = _floats(reply["logprobs"]), _floats(reply["entropy"])
    return Score(reply["tokens"], logprobs, entropy, reply["version"], _top_logprobs(reply))


def _floats(values: list[float]) -> list[float]:
    return [-math.inf if value == _IMPOSSIBLE else float(value) for value in values]


def _top_logprobs(reply: dict[str, Any]) -> list[TopLogprobs] | None:
    if not (top := reply.get("top_logprobs")):
        return None
    count, tokens, logprobs = top["count"], top["tokens"], _floats(top["logprobs"])
    return [TopLogprobs(tokens[i : i + count], logprobs[i : i + count]) for i in range(0, len(tokens), count)]
