"""GRPOTrainer with LoRA, which takes a whole step for each line of JSON.

The first line has the workload, the settings, an adapter to start from, and samples with their logprobs.
"""

import sys
import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, set_peft_model_state_dict
from safetensors.torch import load_file
from transformers import AutoTokenizer
from trl_step import TimedTrainer, WarmOptimizer, grpo_config, read_setup, reply


class Driver(WarmOptimizer):
    def __init__(self, trainer: Any, setup: Any, texts: list[str]) -> None:
        self.trainer, self.setup, self.texts = trainer, setup, texts
        self.is_warm = False

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        if not self.is_warm:
            self.warm_up()
        if not sys.stdin.readline():
            sys.exit()
        self.before = self.adapter()
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        seconds = time.perf_counter() - self.start
        trainer = self.trainer
        reply(
            seconds=seconds,
            samplingSeconds=trainer.generation_seconds,
            prompts=trainer.prompt_ids,
            completions=trainer.completion_ids,
            advantages=list(trainer._logs["advantages"]),
            hasMoved=self.adapter() != self.before,
        )

    def warm_up(self) -> None:
        trainer, samples = self.trainer, self.setup["samples"]
        trainer.use_sampler(self.setup["sampler"])
        trainer._generate(self.texts[:1])
        ids = torch.tensor([samples[0]["prompt"] + samples[0]["completion"]])
        logprobs, *_ = trainer._get_per_token_logps_and_entropies(trainer.model, ids, torch.ones_like(ids), 1)
        logprobs.sum().backward()
        trainer.model.zero_grad()
        gaps = [trainer.gap(**sample) for sample in samples]
        with trainer.model.disable_adapter():
            base_gap = trainer.gap(**samples[0])
        self.is_warm = True
        reply(gaps=gaps, baseGap=base_gap, parameters=trainer.model.get_nb_trainable_parameters()[0])

    def adapter(self) -> list[float]:
        """A sum for each matrix, since a copy would count towards the peak memory."""
        return [float(each.detach().sum()) for each in self.trainer.model.parameters() if each.requires_grad]


def scatter(completion_ids: list[list[int]], **_: Any) -> list[float]:
    """As in learner-child.ts."""
    return [sum((at + 1) * token for at, token in enumerate(ids)) % 10007 / 10007 for ids in completion_ids]


def main(folder: str) -> None:
    setup = read_setup()
    texts = AutoTokenizer.from_pretrained(setup["model"]).batch_decode(setup["prompts"])
    trainer = TimedTrainer(
        model=setup["model"],
        args=grpo_config(
            folder,
            setup,
            setup["microBatch"],
            loss_type="grpo",
            beta=0.0,
            learning_rate=setup["learningRate"],
            lr_scheduler_type="constant",
        ),
        train_dataset=Dataset.from_dict({"prompt": texts}),
        reward_funcs=scatter,
        peft_config=LoraConfig(
            task_type="CAUSAL_LM",
            r=setup["rank"],
            lora_alpha=setup["alpha"],
            lora_dropout=0.0,
            target_modules="all-linear",
        ),
    )
    set_peft_model_state_dict(trainer.model, load_file(f"{setup['adapter']}/adapter_model.safetensors"))
    trainer.add_callback(Driver(trainer, setup, texts))
    trainer.train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
