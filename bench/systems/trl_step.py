"""GRPOTrainer at its fastest on a CPU, for the benchmarks that talk to it in lines of JSON."""

import json
import sys
import time
from typing import Any

import torch
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer  # type: ignore[attr-defined]

REPLIES = sys.stdout


def read_setup() -> Any:
    """The first line. From here on, only replies reach standard output."""
    sys.stdout = sys.stderr
    setup = json.loads(sys.stdin.readline())
    torch.set_num_threads(setup["threads"])
    return setup


def reply(**fields: Any) -> None:
    print(json.dumps(fields, allow_nan=False), file=REPLIES, flush=True)


class TimedTrainer(GRPOTrainer):
    def _generate(self, prompts: list[str]) -> Any:
        start = time.perf_counter()
        outputs = super()._generate(prompts)
        self.generation_seconds = time.perf_counter() - start
        self.prompt_ids, self.completion_ids, _, _, self.logprobs, *_ = outputs
        return outputs

    def use_sampler(self, sampler: str) -> None:
        self.use_transformers_continuous_batching = sampler == "continuous batching"
        cache = "static" if sampler == "static cache" else None
        self.generation_config.cache_implementation = cache
        self.generation_kwargs["cache_implementation"] = cache
        # No EOS, so that every sample has the full length. train() and continuous batching each set one.
        self.eos_token_ids: list[int] = []
        self.generation_config.eos_token_id = self.model.generation_config.eos_token_id = None

    def gap(self, prompt: list[int], completion: list[int], logprobs: list[float]) -> float:
        """The largest difference between these logprobs and the trainer's."""
        ids = torch.tensor([prompt + completion])
        with torch.no_grad():
            expected, *_ = self._get_per_token_logps_and_entropies(
                self.model, ids, torch.ones_like(ids), len(completion)
            )
        return float((expected[0] - torch.tensor(logprobs)).abs().max())


class WarmOptimizer(TrainerCallback):  # type: ignore[misc]
    def on_train_begin(self, *_: Any, model: Any, optimizer: Any, **__: Any) -> None:
        """A step on zero gradients spares the first timed one the optimizer's allocations."""
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)
        optimizer.step()
        model.zero_grad()


def grpo_config(folder: str, setup: Any, micro_batch: int, **options: Any) -> GRPOConfig:
    """A step is the whole workload."""
    return GRPOConfig(
        output_dir=folder,
        max_steps=1000,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=len(setup["prompts"]) * setup["n"] // micro_batch,
        num_generations=setup["n"],
        max_completion_length=setup["newTokens"],
        temperature=float(setup["temperature"]),
        top_p=setup["topP"],
        generation_kwargs={"eos_token_id": None},
        use_cpu=True,
        # The precision that Coppice computes in, and torch's fastest on CPUs without bfloat16 instructions.
        bf16=False,
        model_init_kwargs={"dtype": torch.float32},
        activation_checkpointing=False,
        disable_tqdm=True,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        **options,
    )
