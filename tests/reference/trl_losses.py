"""Runs the installed TRL's GRPO and DPO losses on given logprobs. JSON in on stdin, JSON out on stdout.

The trainers are never initialised: each gets only the attributes that its loss reads, and a stand-in for the
model that returns the given logprobs. Arrays are padded to [sequences, width] and computed in float64.
"""

import json
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from types import SimpleNamespace
from typing import Any

import torch
from accelerate import Accelerator
from trl import DPOTrainer, GRPOTrainer

Json = dict[str, Any]
Arrays = dict[str, torch.Tensor]

GRPO_SETTINGS: Json = {
    "beta": 0.0,
    "use_bias_correction_kl": False,
    "epsilon_low": 0.2,
    "epsilon_high": 0.2,
    "delta": None,
    "importance_sampling_level": "token",
    "top_entropy_quantile": 1.0,
    "off_policy_mask_threshold": None,
    "vllm_importance_sampling_mode": None,
    "vllm_importance_sampling_clip_min": None,
    "vllm_importance_sampling_clip_max": None,
    "sapo_temperature_pos": 1.0,
    "sapo_temperature_neg": 1.05,
    "vespo_k_pos": 2.0,
    "vespo_lambda_pos": 3.0,
    "vespo_k_neg": 3.0,
    "vespo_lambda_neg": 2.0,
    "entropy_coef": 0.0,
    "use_adaptive_entropy": False,
    "current_gradient_accumulation_steps": 1,
    "steps_per_generation": 1,
}
DPO_SETTINGS: Json = {
    "beta": 0.1,
    "label_smoothing": 0.0,
    "ld_alpha": None,
    "f_divergence_type": "reverse_kl",
    "precompute_ref_logps": True,
    "use_weighting": False,
    "_total_train_tokens": 0,
    "_tp_size": 1,
}


def bare_trainer(kind: type, settings: Json) -> Any:
    """TRL reads some settings from the trainer and some from its `args`, so both get all of them."""
    trainer: Any = object.__new__(kind)
    vars(trainer).update(
        settings,
        args=SimpleNamespace(**settings),
        accelerator=Accelerator(cpu=True),
        model=SimpleNamespace(training=True),
        aux_loss_enabled=False,
        _metrics={"train": defaultdict(list)},
    )
    return trainer


def grpo_loss(arrays: Arrays, settings: Json) -> Any:
    trainer = bare_trainer(GRPOTrainer, GRPO_SETTINGS | settings)
    trainer.use_vllm = trainer.vllm_importance_sampling_correction = bool(
        trainer.vllm_importance_sampling_mode
    )
    trainer._entropy_bonus_enabled = trainer.entropy_coef != 0
    trainer._get_per_token_logps_and_entropies = lambda *_, **__: (
        arrays["logprobs"],
        arrays["entropy"],
        None,
    )
    mask = arrays["mask"].long()
    inputs = {
        "prompt_ids": mask[:, :0],
        "prompt_mask": mask[:, :0],
        "completion_ids": mask,
        "completion_mask": mask,
        "num_items_in_batch": mask.sum().double(),
        "advantages": arrays["advantages"],
        "old_per_token_logps": arrays["oldLogprobs"],
        "ref_per_token_logps": arrays["refLogprobs"],
        "sampling_per_token_logps": arrays["samplingLogprobs"],
    }
    return trainer._compute_loss(None, inputs)


def dpo_loss(arrays: Arrays, settings: Json) -> Any:
    trainer = bare_trainer(DPOTrainer, DPO_SETTINGS | {"loss_weights": [1.0]} | settings)
    # Pairs arrive side by side. TRL wants all chosen sequences first, and a prompt token before each.
    order = torch.arange(len(arrays["mask"])).view(-1, 2).T.flatten()
    mask = arrays["mask"][order]
    unused = torch.zeros_like(mask)
    outputs = SimpleNamespace(
        log_probs=arrays["logprobs"][order] * mask, entropy=unused, mean_logits=unused, is_top1=unused.bool()
    )
    with_prompt = torch.nn.functional.pad(mask.long(), (1, 0))
    chosen, rejected = (arrays["refLogprobs"][order] * mask).sum(1).chunk(2)
    inputs = {
        "input_ids": with_prompt,
        "attention_mask": with_prompt,
        "completion_mask": with_prompt,
        "ref_chosen_logps": chosen,
        "ref_rejected_logps": rejected,
    }
    return trainer._compute_loss(lambda **_: outputs, inputs, False)


def run(case: Json) -> Json:
    arrays = {name: torch.tensor(rows, dtype=torch.float64) for name, rows in case["arrays"].items()}
    variables = [arrays[name].requires_grad_() for name in ("logprobs", "entropy")]
    loss = {"grpo": grpo_loss, "dpo": dpo_loss}[case["trainer"]](arrays, case["settings"])
    logprobs, entropy = torch.autograd.grad(loss, variables, materialize_grads=True)
    return {"loss": loss.item(), "gradLogprobs": logprobs.tolist(), "gradEntropy": entropy.tolist()}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        results = [run(case) for case in json.load(sys.stdin)]
    json.dump(results, sys.stdout, allow_nan=False)
