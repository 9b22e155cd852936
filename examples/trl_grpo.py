"""Teaches a model to answer sums briefly and correctly. TRL's GRPOTrainer learns, and Coppice samples.

pip install ./python trl && python examples/trl_grpo.py
"""

import argparse
import re
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

import coppice_rl
import torch
from coppice_rl.trl import rollout_func
from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer  # type: ignore[attr-defined]

COPPICE = ["node", str(Path(__file__).resolve().parents[1] / "dist/cli/main.js")]


def sums() -> Any:
    system = {"role": "system", "content": "Be brief."}
    return Dataset.from_list(
        [
            {"prompt": [system, {"role": "user", "content": f"What is {a} + {b}?"}], "answer": str(a + b)}
            for a in range(1, 10)
            for b in range(1, 10)
        ]
    )


def correct(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    """1 if the reply's last number is the sum."""
    numbers = [re.findall(r"\d+", reply["content"]) for [reply] in completions]
    return [float(found[-1:] == [expected]) for found, expected in zip(numbers, answer, strict=True)]


def terse(completions: list[Any], **_: Any) -> list[float]:
    """The share of digits among the reply's characters."""
    return [mean(map(float, map(str.isdigit, reply["content"] or " "))) for [reply] in completions]


class ReportingTrainer(GRPOTrainer):
    """Prints the reward, and the gap between its logprobs and the sampler's. Training needs no subclass."""

    def _get_per_token_logps_and_entropies(self, *args: Any, **kwargs: Any) -> Any:
        outputs = super()._get_per_token_logps_and_entropies(*args, **kwargs)
        self.logprobs = outputs[0].detach()
        return outputs

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        loss = super().compute_loss(model, inputs, *args, **kwargs)
        gaps = (self.logprobs - inputs["sampling_per_token_logps"]).abs()
        self.gap = gaps[inputs["completion_mask"].bool()].max().item()
        return loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs | {"gap": self.gap}, start_time)
        step = self.state.log_history[-1]
        if "reward" in step:
            line = "step {step:3}  reward {reward:.2f}  correct {rewards/correct/mean:.2f}  gap {gap:.1e}"
            print(line.format_map(step), flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    options = parser.parse_args(argv)

    with coppice_rl.serve(options.model, command=COPPICE) as client, tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            max_steps=options.steps,
            learning_rate=options.learning_rate,
            per_device_train_batch_size=16,
            num_generations=8,
            max_completion_length=12,
            use_cpu=True,
            bf16=False,
            model_init_kwargs={"dtype": torch.float32},
            activation_checkpointing=False,
            logging_steps=1,
            disable_tqdm=True,
            save_strategy="no",
            report_to="none",
        )
        trainer = ReportingTrainer(
            model=options.model,
            args=config,
            train_dataset=sums(),
            reward_funcs=[correct, terse],
            rollout_func=rollout_func(client),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()

    steps = [step for step in trainer.state.log_history if "reward" in step]
    count = max(len(steps) // 4, 1)
    first, last = (mean(step["reward"] for step in part) for part in (steps[:count], steps[-count:]))
    print(f"mean reward: {first:.2f} in the first quarter of the steps, {last:.2f} in the last")
    print(f"largest logprob gap: {torch.tensor([step['gap'] for step in steps]).max():.1e}")


if __name__ == "__main__":
    main()
