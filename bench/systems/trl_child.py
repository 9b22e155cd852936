"""One GRPOTrainer that takes each step with the sampler that a line of JSON names.

The first line has the model, the server's command, the threads and the workload.
"""

import json
import sys
import tempfile
import time
from typing import Any

from coppice_rl import Client, serve
from coppice_rl.trl import rollout_func
from datasets import Dataset
from transformers import AutoTokenizer
from transformers.generation import ContinuousBatchingConfig
from trl_step import TimedTrainer, WarmOptimizer, grpo_config, read_setup, reply

MICRO_BATCH = 4
PAGE_SIZE = 32


class Driver(WarmOptimizer):
    """Waits for a request before each step. One without `wholeStep` is only a generation."""

    def __init__(self, trainer: Any, client: Client, prompts: list[str]) -> None:
        self.trainer, self.client, self.prompts = trainer, client, prompts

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
        # Samples of earlier rounds would serve as drafts, even after a sync.
        self.client._post("/reset_prefix_cache", {})
        # A new function always syncs.
        trainer.rollout_func = rollout_func(self.client) if sampler == "coppice" else None
        trainer.use_sampler(sampler)

    def gap(self) -> float:
        """Between the sampler's logprobs and the trainer's, on the last sample."""
        trainer = self.trainer
        return float(trainer.gap(trainer.prompt_ids[-1], trainer.completion_ids[-1], trainer.logprobs[-1]))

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
    setup = read_setup()
    tokenizer = AutoTokenizer.from_pretrained(setup["model"])
    texts = tokenizer.batch_decode(setup["prompts"])
    rows = [text for text in texts for _ in range(setup["n"])]
    micro_batch = MICRO_BATCH if len(rows) % MICRO_BATCH == 0 else 1
    config = grpo_config(folder, setup, micro_batch)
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
