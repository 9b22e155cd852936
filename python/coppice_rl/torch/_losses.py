"""A loss computes its gradient in the forward pass. The backward pass scales it and hands it over."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import _library as c
from .._objective import Objective
from ..errors import CoppiceError, invalid
from ._batch import Batch, head_of
from ._layout import Layout, address, matrix_of, run

CHUNK_BYTES = 48 << 20


class Loss(NamedTuple):
    loss: Tensor
    metrics: dict[str, float]
    logprobs: Tensor | None = None
    """What the logits gave, without a gradient. 0 where masked."""
    entropy: Tensor | None = None


class _Known(torch.autograd.Function):  # type: ignore[misc]
    """A value whose gradients, times `scale`, are known."""

    @staticmethod
    def forward(
        ctx: Any, value: float, gradients: list[Tensor | None], scale: float, *inputs: Tensor
    ) -> Tensor:
        ctx.gradients, ctx.scale = gradients, scale
        return torch.tensor(value, dtype=torch.float32, device=inputs[0].device)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Holding on to them would make autograd copy them.
        gradients, ctx.gradients = ctx.gradients, None
        if gradients is None:
            raise CoppiceError(
                "INVALID_ARGUMENT",
                "this loss has given its gradient away; compute it again for a second backward",
            )
        if (factor := upstream.item() / ctx.scale) != 1:
            gradients = [None if each is None else each.mul_(factor) for each in gradients]
        return None, None, None, *gradients


def _metrics(loss: c.Loss) -> dict[str, float]:
    def snake_case(name: str) -> str:
        return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)

    return {snake_case(each.name.decode()): each.value for each in loss.metrics[: loss.metric_count]}


def _handle(objective: Objective) -> object:
    if not isinstance(objective, Objective):
        raise invalid("objective", "an Objective, such as Objective('grpo')", objective)
    return objective.handle


def _options(temperature: float, grad_scale: float, chunk_bytes: int = CHUNK_BYTES) -> c.LossOptions:
    if grad_scale == 0:
        raise invalid("grad_scale", "a number other than 0", grad_scale)
    return c.LossOptions(temperature, grad_scale, chunk_bytes)


def policy_loss(
    logprobs: Tensor, objective: Objective, *, entropy: Tensor | None = None, **inputs: Any
) -> Loss:
    """The loss from logprobs, with gradients for `logprobs` and `entropy`. It is computed on the CPU."""
    layout = Layout("logprobs", logprobs, has_columns=False)
    batch = Batch(layout, logprobs.device, {**inputs, "logprobs": logprobs, "entropy": entropy})
    slopes = layout.results(), layout.results()
    loss = c.Loss(*map(address, slopes))
    run("policy_loss", torch.device("cpu"), _handle(objective), batch.struct, loss)
    variables = [logprobs] if entropy is None else [logprobs, entropy]
    gradients = [slope.to(variable.device) for slope, variable in zip(slopes, variables, strict=False)]
    return Loss(_Known.apply(loss.value, gradients, 1, *variables), _metrics(loss))


def logits_loss(
    logits: Tensor,
    tokens: Tensor,
    objective: Objective,
    *,
    temperature: float = 1,
    in_place: bool = False,
    grad_scale: float = 1,
    **inputs: Any,
) -> Loss:
    """The loss from logits. `in_place` overwrites them with their gradient, and with them any rows that a
    slice skips. `grad_scale` is the upstream gradient that you expect; any other is made up for."""
    layout = Layout("logits", logits, has_columns=True)
    rows, ids = layout.placed("logits", logits), layout.ids(tokens)
    batch = Batch(layout, logits.device, inputs)
    gradient = rows if in_place else layout.empty(rows, rows.dtype)
    logprobs, entropy = layout.results(), layout.results()
    loss = c.Loss(None, None, address(logprobs), address(entropy))
    problem = matrix_of("logits", rows, layout.rows), address(ids), _options(temperature, grad_scale)
    if in_place:  # An operation that saved the logits will now raise, where it would be silently wrong.
        torch.autograd.graph.increment_version(rows)
    run("logits_loss", logits.device, _handle(objective), batch.struct, *problem, address(gradient), loss)
    value = _Known.apply(loss.value, [gradient], grad_scale, logits)
    return Loss(value, _metrics(loss), logprobs.to(logits.device), entropy.to(logits.device))


def head_loss(
    hidden: Tensor,
    weight: Tensor,
    tokens: Tensor,
    objective: Objective,
    *,
    temperature: float = 1,
    grad_scale: float = 1,
    chunk_bytes: int = CHUNK_BYTES,
    **inputs: Any,
) -> Loss:
    """`logits_loss` for hidden @ weight.T, of which at most `chunk_bytes` exist at once. On the CPU only."""
    if hidden.device.type != "cpu" or weight.device.type != "cpu":
        raise CoppiceError("UNAVAILABLE", "head_loss runs on the CPU only; use logits_loss")
    layout = Layout("hidden", hidden, has_columns=True)
    rows, head, ids = layout.placed("hidden", hidden), head_of("weight", weight), layout.ids(tokens)
    batch = Batch(layout, hidden.device, inputs)
    trains_head = weight.requires_grad and torch.is_grad_enabled()
    gradients = [
        layout.empty(rows, torch.float32),
        torch.zeros_like(head, dtype=torch.float32) if trains_head else None,
    ]
    logprobs, entropy = layout.results(), layout.results()
    loss = c.Loss(None, None, address(logprobs), address(entropy))
    matrices = matrix_of("hidden", rows, layout.rows), matrix_of("weight", head, len(head))
    problem = *matrices, address(ids), _options(temperature, grad_scale, chunk_bytes)
    run(
        "head_loss", hidden.device, _handle(objective), batch.struct, *problem, *map(address, gradients), loss
    )
    return Loss(
        _Known.apply(loss.value, gradients, grad_scale, hidden, weight), _metrics(loss), logprobs, entropy
    )
