"""Coppice's losses as autograd functions. docs/reference/c-library.md describes them."""

from .._objective import Objective
from ._batch import Totals
from ._logprobs import token_logprobs
from ._losses import Loss, head_loss, logits_loss, policy_loss

__all__ = [
    "Loss",
    "Objective",
    "Totals",
    "head_loss",
    "logits_loss",
    "policy_loss",
    "token_logprobs",
]
