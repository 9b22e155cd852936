"""The client of `coppice serve`."""

import operator
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ._safetensors import Entry, file_body, stored_entries, temporary_file
from ._transport import Transport, json_body
from .errors import CoppiceError, invalid
from .results import Completion, Model, Score, to_completion, to_score

if TYPE_CHECKING:
    import torch

Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]
"""Raw text, token ids, or messages for the chat template."""


class Client:
    """Safe to share between threads. `api_key` defaults to COPPICE_API_KEY, and `timeout` is in seconds.

    `weights_root` is the server's --weights-root, if this machine can write to it. Updates then pass
    through a file there, which is faster than an upload.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        timeout: float | None = None,
        retries: int = 8,
        weights_root: str | os.PathLike[str] | None = None,
    ) -> None:
        key = os.environ.get("COPPICE_API_KEY") if api_key is None else api_key
        self._transport = Transport(url, key, timeout, retries)
        self._weights_root = None if weights_root is None else Path(weights_root).absolute()

    @property
    def url(self) -> str:
        return self._transport.url

    def generate(
        self,
        prompt: Prompt | None = None,
        *,
        prompts: Sequence[Prompt] | None = None,
        n: int | Sequence[int] = 1,
        max_tokens: int | None = None,
        temperature: float = 1.0,
        adaptive_temperature: Mapping[str, float] | None = None,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        logit_bias: Mapping[int, float] | None = None,
        min_tokens: int = 0,
        seed: int | None = None,
        rng_stream: int = 0,
        stop: str | Sequence[str] | None = None,
        stop_tokens: Sequence[int] | None = None,
        ignore_eos: bool = False,
        raw_logprobs: bool = False,
        top_logprobs: int = 0,
        adapter: str | None = None,
    ) -> list[Completion]:
        """Samples by prompt, then by sample. With `prompts`, `n` may give a count for each."""
        request = {
            "model": adapter,
            "prompt": prompt,
            "prompts": prompts,
            "n": n,
            "max_tokens": max_tokens,
            "temperature": temperature,
            "adaptive_temperature": adaptive_temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "repetition_penalty": repetition_penalty,
            "presence_penalty": presence_penalty,
            "frequency_penalty": frequency_penalty,
            # JSON has no infinity.
            "logit_bias": logit_bias and {token: max(bias, -9999.0) for token, bias in logit_bias.items()},
            "min_tokens": min_tokens,
            "seed": None if seed is None else _decimal(seed),
            "rng_stream": rng_stream,
            "stop": stop,
            "stop_tokens": stop_tokens,
            "ignore_eos": ignore_eos,
            "raw_logprobs": raw_logprobs,
            "top_logprobs": top_logprobs,
        }
        return [to_completion(reply) for reply in self._post("/coppice/generate", request)["completions"]]

    def score(
        self,
        prompt: Prompt,
        completions: Sequence[str | Sequence[int]],
        *,
        temperature: float = 1.0,
        top_logprobs: int = 0,
        adapter: str | None = None,
    ) -> list[Score]:
        request = {
            "model": adapter,
            "prompt": prompt,
            "completions": completions,
            "temperature": temperature,
            "top_logprobs": top_logprobs,
        }
        return [to_score(reply) for reply in self._post("/coppice/score", request)["scores"]]

    def update_weights(
        self,
        source: "torch.nn.Module | Mapping[str, torch.Tensor] | str | os.PathLike[str]",
        *,
        in_flight: Literal["continue", "wait", "abort"] = "continue",
        dtype: Literal["bf16", "f16"] | None = None,
        partial: bool = False,
    ) -> int:
        """Sends a module, a state dict, or a folder or file of this machine, and returns the new version.

        All or nothing. Tensors keep their precision, unless `dtype` asks to round the matrices.
        """
        body = file_body(_entries(source))
        options: dict[str, str | None] = {"in_flight": in_flight, "dtype": dtype}
        if self._weights_root:
            with temporary_file(self._weights_root, body) as name:
                reply = self._post(
                    "/update_weights_from_disk", {"model_path": name, "partial": partial, **options}
                )
        else:
            reply = self._transport.request(
                "PUT", "/coppice/weights", body, partial="true" if partial else None, **options
            )
        return int(reply["version"])

    def pause(self, in_flight: Literal["keep", "wait", "abort"] = "keep") -> None:
        """New calls wait until `resume`."""
        self._transport.request("POST", "/pause", mode=in_flight)

    def resume(self) -> None:
        self._transport.request("POST", "/resume")

    def is_paused(self) -> bool:
        return bool(self._transport.request("GET", "/is_paused")["is_paused"])

    def load_adapter(self, name: str, path: str | os.PathLike[str]) -> None:
        """`path` is a PEFT LoRA folder inside the server's --weights-root. A name in use is replaced."""
        request = {"lora_name": name, "lora_path": os.fspath(path), "load_inplace": True}
        self._post("/v1/load_lora_adapter", request)

    def unload_adapter(self, name: str) -> None:
        self._post("/v1/unload_lora_adapter", {"lora_name": name})

    def adapters(self) -> list[str]:
        return [card["id"] for card in self._cards()[1:]]

    def model(self) -> Model:
        card = self._cards()[0]
        return Model(**{field.name: card[field.name] for field in fields(Model)})

    def stats(self) -> dict[str, Any]:
        """The engine's counters."""
        return dict(self._transport.request("GET", "/coppice/stats"))

    def _cards(self) -> list[dict[str, Any]]:
        match self._transport.request("GET", "/v1/models"):
            case {"data": [{"owned_by": "coppice"}, *_] as cards}:
                return list(cards)
        raise CoppiceError("UNAVAILABLE", f"{self.url} is not a Coppice server")

    def _post(self, route: str, request: Mapping[str, object]) -> Any:
        return self._transport.request("POST", route, json_body(request))


def _decimal(seed: int) -> str:
    """A JSON number would lose the low bits of a 64-bit seed."""
    try:
        return str(operator.index(seed) % 2**64)
    except TypeError:
        raise invalid("seed", "an integer", seed) from None


def _entries(source: object) -> dict[str, Entry]:
    if isinstance(source, str | os.PathLike):
        return stored_entries(Path(source))
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    if not (torch and isinstance(source, torch.nn.Module | Mapping)):
        raise invalid("source", "a torch module, a state dict of torch tensors, or a path", source)
    from ._weights import torch_entries

    return torch_entries(source)
