"""Rollouts for TRL's GRPOTrainer: `GRPOTrainer(..., rollout_func=rollout_func(client))`."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

from ._sync import WeightSync
from .client import Client
from .errors import CoppiceError, invalid
from .results import Completion

__all__ = ["rollout_func"]

# The `generation_kwargs` that can be honoured, and our names for them.
_GENERATION_KWARGS = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "repetition_penalty",
    "eos_token_id": "stop_tokens",
    "stop_strings": "stop",
}


def rollout_func(client: Client) -> Callable[[list[Any], Any], dict[str, Any]]:
    """Samples on the client's server, after sending it the trainer's weights whenever they have changed."""
    if not isinstance(client, Client):
        raise invalid("client", "a coppice_rl.Client", client)
    sync = WeightSync(client)
    calls: Counter[tuple[int, bool]] = Counter()

    def rollout(prompts: list[Any], trainer: Any) -> dict[str, Any]:
        _check_settings(trainer)
        sampling = _sampling(trainer)
        # Not by stride: a group can straddle two processes.
        groups = [(prompt, len(list(copies))) for prompt, copies in itertools.groupby(prompts)]
        prompt_ids = _tokenize([prompt for prompt, _ in groups], trainer)
        version = sync.update(trainer)

        # Counted for each step and mode, so that a resumed run draws what an unbroken one would.
        moment = (trainer.state.global_step, trainer.model.training)
        calls[moment] += 1
        seed = _hash(trainer.args.seed, trainer.accelerator.process_index, moment, calls[moment])

        samples = client.generate(prompts=prompt_ids, n=[n for _, n in groups], seed=seed, **sampling)
        for sample in samples:
            _check_sample(sample, version)
        return {
            "prompt_ids": [sample.prompt_tokens for sample in samples],
            "completion_ids": [sample.tokens for sample in samples],
            "logprobs": [sample.logprobs for sample in samples],
        }

    return rollout


def _check_settings(trainer: Any) -> None:
    args = trainer.args
    zero = getattr(trainer.accelerator.state, "deepspeed_plugin", None)
    another_sampler, own_turns = "it selects another sampler", "TRL samples the later turns itself"
    refused = [
        ("use_vllm", args.use_vllm, another_sampler),
        ("use_transformers_continuous_batching", args.use_transformers_continuous_batching, another_sampler),
        ("vllm_structured_outputs_regex", args.vllm_structured_outputs_regex, "sampling has no grammars"),
        ("environment_factory", trainer.environment_factories, own_turns),
        ("tools", trainer.tools, own_turns),
        (
            "a multimodal processing_class",
            hasattr(trainer.processing_class, "tokenizer"),
            "it takes only text",
        ),
        ("FSDP", trainer.is_fsdp_enabled, "no process holds all the weights"),
        ("DeepSpeed ZeRO-3", zero and zero.zero_stage == 3, "no process holds all the weights"),
    ]
    for setting, is_set, reason in refused:
        if is_set:
            raise CoppiceError("INVALID_ARGUMENT", f"rollouts by Coppice cannot honour {setting}: {reason}")


def _sampling(trainer: Any) -> dict[str, Any]:
    if not trainer.temperature > 0:
        raise invalid("temperature", "a number above 0, since the trainer divides by it", trainer.temperature)
    sampling = {
        "max_tokens": trainer.max_completion_length,
        "temperature": trainer.temperature,
        "top_k": trainer.top_k,
        "top_p": trainer.top_p,
        "min_p": trainer.min_p,
        "repetition_penalty": trainer.repetition_penalty,
        # The trainer's ids, not the checkpoint's: it takes any other ending for a truncation.
        "stop_tokens": trainer.eos_token_ids,
        "ignore_eos": True,
    }
    # At another temperature, the logprobs would not be the ones that the trainer recomputes.
    fixed = {"do_sample": True, "temperature": trainer.temperature}
    for name, value in (trainer.args.generation_kwargs or {}).items():
        if name in _GENERATION_KWARGS:
            is_one_id = name == "eos_token_id" and isinstance(value, int)
            sampling[_GENERATION_KWARGS[name]] = [value] if is_one_id else value
        elif name not in fixed:
            raise invalid("generation_kwargs", f"only {', '.join(_GENERATION_KWARGS)}", name)
        elif value != fixed[name]:
            raise invalid(f"generation_kwargs[{name!r}]", f"the trainer's own, {fixed[name]}", value)
    # None turns a setting off, as does the client's default, which is sent in its place.
    return {name: value for name, value in sampling.items() if value is not None}


def _tokenize(prompts: list[Any], trainer: Any) -> Any:
    """As the trainer would, since its template or tokenizer may not be the server's."""
    if isinstance(prompts[0], str):
        return trainer.processing_class(text=prompts)["input_ids"]
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True}
    rendered = trainer.processing_class.apply_chat_template(
        prompts, **options, **trainer.chat_template_kwargs
    )
    return rendered["input_ids"]


def _hash(*values: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest()[:8], "little")


def _check_sample(sample: Completion, version: int) -> None:
    if sample.finish_reason == "abort":
        raise CoppiceError("ABORTED", "the server aborted a rollout")
    if not sample.tokens:
        length = len(sample.prompt_tokens)
        raise CoppiceError("CONTEXT_LENGTH", f"a prompt of {length} tokens leaves no room for a completion")
    if others := set(sample.versions) - {version}:
        found = f"expected tokens from version {version} of the weights, got some from {min(others)}"
        raise CoppiceError("ABORTED", f"{found}: does another client update this server?")
