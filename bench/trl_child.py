"""One GRPOTrainer that takes each step with the sampler that a line of JSON names.

The first line has the model, the server's command, the threads and the workload.
"""

import json
import sys
import tempfile
import time
from typing import Any

import torch
from coppice_rl import Client, serve
from coppice_rl.trl import rollout_func
from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from transformers.generation import ContinuousBatchingConfig
from trl import GRPOConfig, GRPOTrainer  # type: ignore[attr-defined]

REPLIES = sys.stdout
MICRO_BATCH = 4
PAGE_SIZE = 32


def reply(**fields: Any) -> None:
    print(json.dumps(fields, allow_nan=False), file=REPLIES, flush=True)


class TimedTrainer(GRPOTrainer):
    def _generate(self, prompts: list[str]) -> Any:
        start = time.perf_counter()
        outputs = super()._generate(prompts)
        self.generation_seconds = time.perf_counter() - start
        self.prompt_ids, self.completion_ids, _, _, self.logprobs, *_ = outputs
        return outputs


class Driver(TrainerCallback):  # type: ignore[misc]
    """Waits for a request before each step. One without `wholeStep` is only a generation."""

    def __init__(self, trainer: Any, client: Client, prompts: list[str]) -> None:
        self.trainer, self.client, self.prompts = trainer, client, prompts

    def on_train_begin(self, *_: Any, model: Any, optimizer: Any, **__: Any) -> None:
        """A step on zero gradients spares the first timed one the optimizer's allocations."""
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)
        optimizer.step()
        model.zero_grad()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        for request in map(json.loads, sys.stdin):
            self.select(request["sampler"])
            self.start = time.perf_counter()
            if request["wholeStep"]:
                return
            self.trainer._generate(self.prompts)
            is_ours = request["sampler"] == "coppice"
            self.report(**({"gap": self.gap(), "sync": self.time_sync()} if is_ours else {}))
        sys.exit()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.report(step=time.perf_counter() - self.start)

    def select(self, sampler: str) -> None:
        trainer = self.trainer
        # A new function always syncs, which also leaves the server's cache cold.
        trainer.rollout_func = rollout_func(self.client) if sampler == "coppice" else None
        trainer.use_transformers_continuous_batching = sampler == "continuous batching"
        cache = "static" if sampler == "static cache" else None
        trainer.generation_config.cache_implementation = cache
        trainer.generation_kwargs["cache_implementation"] = cache
        # No EOS, so that every sample has the full length. train() and continuous batching each set one.
        trainer.eos_token_ids = []
        trainer.generation_config.eos_token_id = trainer.model.generation_config.eos_token_id = None

    def gap(self) -> float:
        """Between the sampler's logprobs and the trainer's, on the last sample."""
        trainer = self.trainer
        ids = torch.tensor([trainer.prompt_ids[-1] + trainer.completion_ids[-1]])
        with torch.no_grad():
            expected, *_ = trainer._get_per_token_logps_and_entropies(
                trainer.model, ids, torch.ones_like(ids), len(trainer.completion_ids[-1])
            )
        return float((expected[0] - torch.tensor(trainer.logprobs[-1])).abs().max())

    def time_sync(self) -> float:
        start = time.perf_counter()
        self.client.update_weights(self.trainer.model)
        return time.perf_counter() - start

    def report(self, **fields: Any) -> None:
        trainer = self.trainer
        lengths = [len(ids) for ids in trainer.completion_ids]
        reply(generation=trainer.generation_seconds, lengths=lengths, **fields)


def variety(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [len(set(ids)) / len(ids) for ids in completion_ids]


def main(folder: str) -> None:
    sys.stdout = sys.stderr
    setup = json.loads(sys.stdin.readline())
    torch.set_num_threads(setup["threads"])
    tokenizer = AutoTokenizer.from_pretrained(setup["model"])
    texts = tokenizer.batch_decode(setup["prompts"])
    rows = [text for text in texts for _ in range(setup["n"])]
    micro_batch = MICRO_BATCH if len(rows) % MICRO_BATCH == 0 else 1
    config = GRPOConfig(
        output_dir=folder,
        max_steps=1000,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=len(rows) // micro_batch,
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
    )
    dataset = Dataset.from_dict({"prompt": texts})
    trainer = TimedTrainer(model=setup["model"], args=config, train_dataset=dataset, reward_funcs=variety)
    # Just large enough: by default it fills half the memory anew for every generation.
    pages = len(rows) * ((len(setup["prompts"][0]) + setup["newTokens"]) // PAGE_SIZE + 2)
    trainer.continuous_batching_config = ContinuousBatchingConfig(
        page_size=PAGE_SIZE, num_blocks=2 * pages, max_batch_tokens=len(setup["prompts"][0])
    )
    with serve(setup["model"], "--threads", str(setup["threads"]), command=setup["command"]) as client:
        trainer.add_callback(Driver(trainer, client, rows))
        reply(promptLengths=[len(ids) for ids in tokenizer(texts)["input_ids"]])
        trainer.train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
