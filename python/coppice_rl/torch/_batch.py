"""The keyword arguments of a loss, as a coppice_batch."""

import ctypes
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _library as c
from .._objective import camel_case
from ..errors import CoppiceError, invalid
from ._layout import Layout, integers, matrix_of


class Totals(NamedTuple):
    """Of the whole step, so that its micro-batches add up. `tokens` counts those that are not masked."""

    tokens: float
    sequences: float
    local_statistics: bool = False


class Batch:
    """Keeps alive every tensor that `struct` points into."""

    def __init__(self, layout: Layout, device: torch.device, inputs: Mapping[str, Any]) -> None:
        self._layout = layout
        self._device = device
        self._kept: list[Tensor] = []
        given = {name: value for name, value in inputs.items() if value is not None}
        offsets = self._offsets(given.pop("offsets", None))
        self._sequences = len(offsets) - 1
        self._has_empty_sequence = bool((offsets[1:] == offsets[:-1]).any())
        mask = layout.mask(given.pop("mask", None))
        totals = given.pop("totals", None)
        teachers = [self._teacher(name, given.pop(name)) for name in list(given) if name.endswith("_logits")]
        arrays = [self._array(name, value) for name, value in given.items()]
        self.struct = c.Batch(
            self._keep(offsets),
            self._sequences,
            layout.rows,
            self._keep(mask),
            (c.Array * len(arrays))(*arrays),
            len(arrays),
            (c.Teacher * len(teachers))(*teachers),
            len(teachers),
            None if totals is None else ctypes.pointer(c.Totals(*map(float, totals[:2]), *totals[2:])),
        )

    def _keep(self, tensor: Tensor) -> int:
        self._kept.append(tensor)
        return int(tensor.data_ptr())

    def _offsets(self, offsets: Tensor | None) -> Tensor:
        layout = self._layout
        if len(layout.shape) == 2 and offsets is None:
            starts = torch.arange(layout.sequences + 1, device="cpu") * layout.pitch
            return integers("offsets", starts.clamp(max=layout.rows))
        if layout.sequences != 1:
            raise invalid("offsets", "tensors of the shape [tokens] or [1, tokens]", list(layout.shape))
        if offsets is None:
            raise invalid("offsets", "them for packed tokens, or else [batch, time] tensors", None)
        return integers("offsets", torch.as_tensor(offsets)).view(-1)

    def _array(self, name: str, value: object) -> c.Array:
        if not isinstance(value, Tensor):
            raise invalid(name, "a tensor", value)
        tensor: Tensor = value
        key = camel_case(name.replace("sequence_advantages", "advantages")).encode()
        if name == "groups" or name.endswith("pairs"):
            labels = tensor.unique(return_inverse=True)[1] if name == "groups" else tensor
            return c.Array(key, self._keep(integers(name, labels)), c.I32, 0, tensor.numel())

        dtype, code = (torch.float64, c.F64) if tensor.dtype == torch.float64 else (torch.float32, c.F32)
        fits_tokens = tuple(tensor.shape) == self._layout.shape and name != "sequence_advantages"
        fits_sequences = tuple(tensor.shape) in ((self._sequences,), (self._sequences, 1))
        if fits_sequences and (not fits_tokens or self._serves_sequences(name)):
            values = tensor.detach().to("cpu", dtype).contiguous()
            return c.Array(key, self._keep(values), code, c.PER_SEQUENCE, self._sequences)
        if not fits_tokens:
            expected = f"the shape {list(self._layout.shape)} or [{self._sequences}]"
            raise invalid(name, expected, list(tensor.shape))
        values = self._layout.spread(name, tensor, dtype)
        return c.Array(key, self._keep(values), code, c.PER_TOKEN, len(values))

    def _serves_sequences(self, name: str) -> bool:
        """With as many tokens as sequences, an array's shape does not say which it is for."""
        if name in ("rewards", "mismatched_scores", "backward_logprobs"):
            return True
        if name.endswith("logprobs") or name == "entropy":
            return False
        if self._has_empty_sequence:
            advice = "Give a masked token to a sequence that has none"
            raise CoppiceError("INVALID_ARGUMENT", f"{name}: could be for tokens or for sequences. {advice}")
        return True

    def _teacher(self, name: str, value: Tensor | tuple[Tensor, Tensor]) -> c.Teacher:
        rows, head = value if isinstance(value, tuple) else (value, None)
        for tensor in (rows, head):
            if tensor is not None and tensor.device != self._device:
                raise invalid(name, f"a tensor on {self._device}", tensor.device)
        self._keep(rows := self._layout.placed(name, rows))
        teacher = c.Teacher(camel_case(name).encode(), matrix_of(name, rows, self._layout.rows))
        if head is not None:
            self._keep(head := head_of(name, head))
            teacher.head = matrix_of(name, head, len(head))
        return teacher


def head_of(name: str, weight: Tensor) -> Tensor:
    if weight.dim() != 2:
        raise invalid(name, "the shape [vocabulary, width]", list(weight.shape))
    return weight.detach().contiguous()
