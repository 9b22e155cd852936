"""Clipped GRPO with an entropy bonus in torch, forward and backward. Arguments: folder of inputs, threads."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor


def from_logits(logits: Tensor, batch: dict[str, Any]) -> Tensor:
    log_p = logits.log_softmax(-1)
    entropy = -(log_p.exp() * log_p).sum(-1)
    ratio = (log_p.gather(-1, batch["tokens"][:, None])[:, 0] - batch["oldLogprobs"]).exp()
    surrogate = torch.minimum(ratio * batch["advantages"], ratio.clamp(0.8, 1.2) * batch["advantages"])
    loss: Tensor = -(surrogate + batch["entropyCoefficient"] * entropy).mean()  # sequences are equally long
    return loss


def from_hidden(hidden: Tensor, weight: Tensor, batch: dict[str, Any]) -> Tensor:
    return from_logits(hidden @ weight.T, batch)


def status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def run(function: Callable[..., Tensor], inputs: list[Tensor], batch: dict[str, Any], probe: int) -> Any:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status_bytes("VmRSS")
    start = time.perf_counter()
    loss = function(*inputs, batch)
    gradients = torch.autograd.grad(loss, inputs)
    seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "grownBytes": status_bytes("VmHWM") - before,
        "loss": loss.item(),
        "probes": [gradient.flatten()[::probe].tolist() for gradient in gradients],
    }


def main() -> None:
    folder = Path(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    batch = json.loads((folder / "batch.json").read_text())
    batch = {name: torch.tensor(value) if isinstance(value, list) else value for name, value in batch.items()}

    def load(name: str, cols: int) -> Tensor:
        return torch.from_numpy(np.fromfile(folder / name, np.float32)).view(-1, cols).requires_grad_()

    eager: dict[str, Callable[..., Tensor]] = {"logits": from_logits, "hidden": from_hidden}
    compiled = {name: torch.compile(function) for name, function in eager.items()}
    inputs = {
        "logits": [load("logits", batch["vocabSize"])],
        "hidden": [load("hidden", batch["width"]), load("weight", batch["width"])],
    }
    for line in sys.stdin:
        request = json.loads(line)
        function = (compiled if request["compiled"] else eager)[request["from"]]
        print(json.dumps(run(function, inputs[request["from"]], batch, request["probe"])), flush=True)


if __name__ == "__main__":
    main()
