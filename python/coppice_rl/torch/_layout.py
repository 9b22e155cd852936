"""How tensors become the C library's rows."""

from ctypes import c_void_p

import torch
from torch import Tensor

from .. import _library as c
from ..errors import CoppiceError, invalid

DTYPES = {torch.float32: c.F32, torch.bfloat16: c.BF16, torch.float16: c.F16}


def address(tensor: Tensor | None) -> c_void_p:
    return c_void_p(None if tensor is None else tensor.data_ptr())


def run(name: str, device: torch.device, *arguments: object) -> None:
    if device.type == "cpu":
        return c.call(name, c.context(c.CPU, min(torch.get_num_threads(), 1024)), *arguments)
    if device != torch.device("cuda", 0):
        raise CoppiceError("UNAVAILABLE", f"expected tensors on the CPU or on cuda:0, got {device}")
    with torch.cuda.device(device):
        torch.cuda.current_stream().synchronize()  # The library's stream does not wait for torch's.
        return c.call(name, c.context(c.CUDA, 0), *arguments)


def matrix_of(name: str, tensor: Tensor, rows: int) -> c.Matrix:
    if tensor.dtype not in DTYPES:
        raise invalid(name, "float32, bfloat16 or float16", tensor.dtype)
    return c.Matrix(tensor.data_ptr(), DTYPES[tensor.dtype], rows, tensor.shape[-1])


def integers(name: str, tensor: Tensor) -> Tensor:
    """As int32 on the host. What does not fit stays out of any valid range."""
    if tensor.is_floating_point():
        raise invalid(name, "integers", tensor.dtype)
    return tensor.to("cpu", torch.int64).clamp(-(2**31), 2**31 - 1).to(torch.int32).contiguous()


class Layout:
    """Tokens of the shape [tokens] or [batch, time], with `pitch` rows from one sequence to the next.

    A slice such as logits[:, :-1] is used where it lies: the rows between its sequences are masked.
    """

    def __init__(self, name: str, tensor: Tensor, *, has_columns: bool) -> None:
        self.shape: tuple[int, ...] = tuple(tensor.shape[:-1] if has_columns else tensor.shape)
        if len(self.shape) not in (1, 2):
            raise invalid(name, "[batch, time] or [tokens] as its leading shape", list(tensor.shape))
        self.sequences, self.time = (1, *self.shape)[-2:]
        self.pitch = self.time
        if has_columns and self.sequences > 1 and tensor.numel() > 0:
            pitch, rest = divmod(tensor.stride(0), tensor.shape[-1])
            if rest == 0 and pitch > self.time and tensor.stride()[1:] == (tensor.shape[-1], 1):
                self.pitch = pitch
        self.rows: int = (self.sequences - 1) * self.pitch + self.time if self.sequences else 0

    def _strides(self, cols: int) -> tuple[int, ...]:
        return (self.pitch * cols, cols, 1)[-len(self.shape) - 1 :]

    def empty(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(like.shape, self._strides(like.shape[-1]), dtype=dtype, device=like.device)

    def placed(self, name: str, tensor: Tensor) -> Tensor:
        """A tensor with a row for each token, in this layout. Only one in another layout is copied."""
        if tuple(tensor.shape[:-1]) != self.shape:
            raise invalid(name, f"a row for each of {list(self.shape)} tokens", list(tensor.shape))
        is_dense = self.pitch == self.time and tensor.is_contiguous()
        if is_dense or tensor.stride() == self._strides(tensor.shape[-1]):
            return tensor.detach()
        return self.empty(tensor, tensor.dtype).copy_(tensor.detach())

    def spread(self, name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """A value for each token, as one for each row, on the host."""
        if tuple(tensor.shape) != self.shape:
            raise invalid(name, f"the shape {list(self.shape)}", list(tensor.shape))
        values = tensor.detach().to("cpu", dtype)
        if self.pitch > self.time:
            values = torch.nn.functional.pad(values, (0, self.pitch - self.time))
        return values.contiguous().view(-1)[: self.rows]

    def mask(self, mask: Tensor | None) -> Tensor:
        given = torch.ones(self.shape, dtype=torch.bool, device="cpu") if mask is None else mask != 0
        return self.spread("mask", given, torch.bool)

    def ids(self, tokens: Tensor) -> Tensor:
        return self.spread("tokens", integers("tokens", tokens), torch.int32)

    def results(self) -> Tensor:
        """Room on the host for a float for each row, seen as one for each token."""
        return torch.empty_strided(self.shape, self._strides(1)[:-1], dtype=torch.float32, device="cpu")
