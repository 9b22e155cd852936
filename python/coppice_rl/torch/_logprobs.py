from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import _library as c
from ..errors import CoppiceError
from ._layout import Layout, address, matrix_of, run


class _TokenLogprobs(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, logits: Tensor, tokens: Tensor, mask: Tensor | None, temperature: float) -> Any:
        layout = ctx.layout = Layout("logits", logits, has_columns=True)
        rows = layout.placed("logits", logits)
        ctx.save_for_backward(rows)
        ctx.ids, ctx.mask = layout.ids(tokens), layout.mask(mask)
        ctx.targets = c.Targets(address(ctx.ids), address(ctx.mask), layout.rows, temperature)
        results = layout.results(), layout.results()
        run(
            "token_logprobs",
            rows.device,
            matrix_of("logits", rows, layout.rows),
            ctx.targets,
            *map(address, results),
        )
        return tuple(each.to(rows.device).contiguous() for each in results)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (rows,), layout = ctx.saved_tensors, ctx.layout
        slopes = [layout.spread("the gradient", each, torch.float32) for each in upstream]
        gradient = layout.empty(rows, rows.dtype)
        problem = matrix_of("logits", rows, layout.rows), ctx.targets, *map(address, slopes)
        try:
            run("token_logprobs_backward", rows.device, *problem, address(gradient))
        except CoppiceError as error:
            if error.code != "NON_FINITE":
                raise
            gradient.fill_(torch.nan)  # A loss scaler has overflowed, and expects to find that here.
        return gradient, None, None, None


def token_logprobs(
    logits: Tensor, tokens: Tensor, *, mask: Tensor | None = None, temperature: float = 1
) -> tuple[Tensor, Tensor]:
    """Each token's logprob and each row's entropy, in float32 and with gradients. Both are 0 where masked."""
    logprobs, entropy = _TokenLogprobs.apply(logits, tokens, mask, temperature)
    return logprobs, entropy
