"""native/capi/coppice.h, through ctypes."""

import ctypes
import functools
import os
from ctypes import POINTER, Structure, c_char_p, c_double, c_float, c_int32, c_int64, c_void_p
from pathlib import Path

from .errors import CoppiceError

ABI_VERSION = 1
CPU, CUDA = range(2)
F32, BF16, F16, F64, I32 = range(5)
PER_TOKEN, PER_SEQUENCE = range(2)
CODES = ["OK", "INVALID_ARGUMENT", "NON_FINITE", "OUT_OF_MEMORY", "UNAVAILABLE", "INTERNAL"]


class Matrix(Structure):
    _fields_ = [("data", c_void_p), ("dtype", c_int32), ("rows", c_int64), ("cols", c_int64)]


class Targets(Structure):
    _fields_ = [("ids", c_void_p), ("mask", c_void_p), ("count", c_int64), ("temperature", c_float)]


class Array(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("data", c_void_p),
        ("dtype", c_int32),
        ("level", c_int32),
        ("length", c_int64),
    ]


class Teacher(Structure):
    _fields_ = [("name", c_char_p), ("rows", Matrix), ("head", Matrix)]


class Totals(Structure):
    _fields_ = [("tokens", c_double), ("sequences", c_double), ("local_statistics", c_int32)]


class Batch(Structure):
    _fields_ = [
        ("offsets", c_void_p),
        ("sequence_count", c_int64),
        ("token_count", c_int64),
        ("mask", c_void_p),
        ("arrays", POINTER(Array)),
        ("array_count", c_int64),
        ("teachers", POINTER(Teacher)),
        ("teacher_count", c_int64),
        ("totals", POINTER(Totals)),
    ]


class Metric(Structure):
    _fields_ = [("name", c_char_p), ("value", c_double)]


class Loss(Structure):
    _fields_ = [
        ("grad_logprobs", c_void_p),
        ("grad_entropy", c_void_p),
        ("logprobs", c_void_p),
        ("entropy", c_void_p),
        ("value", c_double),
        ("metric_count", c_int32),
        ("metrics", Metric * 32),
    ]


class LossOptions(Structure):
    _fields_ = [("temperature", c_float), ("grad_scale", c_double), ("chunk_bytes", c_int64)]


@functools.cache
def library() -> ctypes.CDLL:
    path = Path(__file__).with_name("libcoppice.so")
    try:
        loaded = ctypes.CDLL(os.fspath(path))
    except OSError as error:
        advice = "install coppice-rl again, without COPPICE_CLIENT_ONLY"
        raise CoppiceError("UNAVAILABLE", f"cannot load the C library ({error}); {advice}") from error
    if (version := loaded.coppice_abi_version()) != ABI_VERSION:
        raise CoppiceError("UNAVAILABLE", f"{path}: expected ABI version {ABI_VERSION}, got {version}")
    loaded.coppice_last_error.restype = c_char_p
    loaded.coppice_objective_destroy.restype = None
    return loaded


def call(name: str, *arguments: object) -> None:
    """Structures go by reference. A Python int is an int32, so wrap an address in c_void_p."""
    passed = [ctypes.byref(each) if isinstance(each, Structure) else each for each in arguments]
    if status := getattr(library(), f"coppice_{name}")(*passed):
        raise CoppiceError(CODES[status], library().coppice_last_error().decode(errors="replace"))


def create(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(name, *arguments, ctypes.byref(handle))
    return handle


@functools.cache
def context(device: int, threads: int) -> c_void_p:
    return create("context_create", device, threads)
