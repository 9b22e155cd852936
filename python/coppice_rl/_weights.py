"""The tensors of a torch module or a state dict, by their names in a checkpoint. The model is only read."""

import ctypes
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ._safetensors import Entry
from .errors import CoppiceError, invalid

_DTYPES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.float16: "F16"}
_HEAD = "lm_head.weight"
# What torch.compile and activation checkpointing add at any depth, and DDP and PEFT in front.
_INNER_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module)\.")
_OUTER_WRAPPERS = re.compile(r"^(module\.|base_model\.model\.)+")


@dataclass(frozen=True)
class _Weight:
    tensor: Any
    lora: Any = None
    """A PEFT layer whose `adapters` add to the tensor."""
    adapters: tuple[str, ...] = ()

    @property
    def dtype(self) -> Any:
        # Half precision would round away most of what an adapter has learnt.
        return torch.float32 if self.adapters else self.tensor.dtype

    def chunks(self) -> Iterator[memoryview]:
        """A contiguous tensor on the CPU is sent from its own memory. Any other is copied, one at a time."""
        with torch.no_grad(), torch.autocast(self.tensor.device.type, enabled=False):
            tensor = self.tensor.detach().to(self.dtype)
            for adapter in self.adapters:
                tensor = tensor + self.lora.get_delta_weight(adapter)
            tensor = tensor.to("cpu", self.dtype).contiguous()
        yield memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def torch_entries(source: Any) -> dict[str, Entry]:
    found = _of_state_dict(source) if isinstance(source, Mapping) else _of_module(source, "")
    weights = {_OUTER_WRAPPERS.sub("", _INNER_WRAPPERS.sub("", name)): weight for name, weight in found}
    entries = {name: _entry(name, weight) for name, weight in weights.items()}
    head = weights.pop(_HEAD, None)
    if head and any(_are_tied(head, weight) for weight in weights.values()):
        del entries[_HEAD]
    return entries


def _of_state_dict(tensors: Mapping[Any, Any]) -> Iterator[tuple[str, _Weight]]:
    for name, tensor in tensors.items():
        if not (isinstance(name, str) and isinstance(tensor, torch.Tensor)):
            raise invalid(f"source[{name!r}]", "a torch tensor under its name", tensor)
        if ".lora_" in name:
            raise _unsupported(name, "a state dict does not say how to scale an adapter; pass the model")
        yield name, _Weight(tensor)


def _of_module(module: Any, prefix: str) -> Iterator[tuple[str, _Weight]]:
    # PEFT's classes are known by their attributes, so that it need not be installed.
    children = dict(module.named_children())
    if "prompt_encoder" in children or "token_adapter" in children:
        raise _unsupported(prefix or "the model", "of PEFT's methods, only LoRA can be merged")
    if "base_layer" in children:
        yield from _of_lora(module, prefix)
    elif "original_module" in children:
        saved = [module.modules_to_save[name] for name in _enabled(module) if name in module.modules_to_save]
        yield from _of_module(saved[0] if saved else module.original_module, prefix)
    else:
        for name, parameter in module.named_parameters(recurse=False):
            yield prefix + name, _Weight(parameter)
        for name, child in children.items():
            yield from _of_module(child, f"{prefix}{name}.")


def _of_lora(layer: Any, prefix: str) -> Iterator[tuple[str, _Weight]]:
    if not hasattr(layer, "lora_A") or hasattr(layer, "parameter_name"):
        raise _unsupported(prefix, "of PEFT's methods, only LoRA on whole layers can be merged")
    # A merged layer computes with its base weight alone.
    adapters = () if layer.merged else tuple(name for name in _enabled(layer) if name in layer.r)
    if any(name in getattr(layer, "lora_variant", ()) or layer.lora_bias.get(name) for name in adapters):
        raise _unsupported(
            prefix, "only plain LoRA can be merged, without lora_bias, DoRA or another variant"
        )
    for name, parameter in layer.base_layer.named_parameters():
        yield prefix + name, _Weight(parameter, layer, adapters if name == "weight" else ())


def _enabled(layer: Any) -> list[str]:
    return [] if layer.disable_adapters else list(layer.active_adapters)


def _entry(name: str, weight: _Weight) -> Entry:
    tensor = weight.tensor
    if tensor.dtype not in _DTYPES:
        raise _unsupported(name, f"expected float32, bfloat16 or float16, got {tensor.dtype}")
    if tensor.is_meta or tensor.numel() == 0 or hasattr(tensor, "device_mesh"):
        raise _unsupported(name, "it is sharded or offloaded; gather a full state dict and pass that")
    length = tensor.numel() * weight.dtype.itemsize
    return Entry(_DTYPES[weight.dtype], list(tensor.shape), length, weight.chunks)


def _are_tied(a: _Weight, b: _Weight) -> bool:
    places = [(w.tensor.device, w.tensor.data_ptr(), w.tensor.shape, w.tensor.stride()) for w in (a, b)]
    return not a.adapters and not b.adapters and places[0] == places[1]


def _unsupported(name: str, reason: str) -> CoppiceError:
    return CoppiceError("INVALID_MODEL", f"cannot send {name.rstrip('.')}: {reason}")
