"""Streams tensors as one safetensors file, and finds those of a checkpoint on disk."""

import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ._transport import Body
from .errors import CoppiceError

_CHUNK_BYTES = 2**22


@dataclass(frozen=True)
class Entry:
    """A tensor whose bytes are not produced until it is its turn."""

    dtype: str
    shape: list[int]
    length: int
    chunks: Callable[[], Iterable[bytes | memoryview]]


def file_body(entries: Mapping[str, Entry]) -> Body:
    header, end = {}, 0
    for name, entry in entries.items():
        header[name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": [end, end + entry.length]}
        end += entry.length
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)  # aligns the data

    def chunks() -> Iterator[bytes | memoryview]:
        yield len(text).to_bytes(8, "little") + text
        for entry in entries.values():
            yield from entry.chunks()

    return Body(8 + len(text) + end, chunks)


@contextmanager
def temporary_file(folder: Path, body: Body) -> Iterator[str]:
    """Yields its name. Unlike tempfile's, it can be read by a server that runs as another user."""
    path = folder / f".update-{uuid.uuid4().hex}.safetensors"
    try:
        with path.open("xb") as file:
            file.writelines(body.chunks())
        yield path.name
    except OSError as cause:
        raise CoppiceError("IO_ERROR", f"cannot write {path}: {cause.strerror}") from cause
    finally:
        with suppress(OSError):
            path.unlink()


def stored_entries(path: Path) -> dict[str, Entry]:
    """Those of one file, or of a folder as `save_pretrained` writes it, sharded or not."""
    entries: dict[str, Entry] = {}
    try:
        for file in _weight_files(path):
            entries |= _read_header(file)
    except FileNotFoundError as cause:
        raise CoppiceError("MODEL_NOT_FOUND", f"{cause.filename}: no such folder or file") from cause
    except OSError as cause:
        raise CoppiceError("IO_ERROR", f"cannot read {path}: {cause}") from cause
    except (AttributeError, KeyError, TypeError, ValueError) as cause:
        raise CoppiceError("INVALID_MODEL", f"{path} is not a safetensors checkpoint: {cause}") from cause
    return entries


def _weight_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    whole, index = path / "model.safetensors", path / "model.safetensors.index.json"
    if whole.exists() or not index.exists():
        return [whole]
    return [path / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]


def _read_header(path: Path) -> dict[str, Entry]:
    size = path.stat().st_size
    with path.open("rb") as file:
        data_start = 8 + int.from_bytes(file.read(8), "little")
        if data_start > size:
            raise ValueError(f"{path.name} ends inside its header")
        header = json.loads(file.read(data_start - 8))
    header.pop("__metadata__", None)
    entries = {}
    for name, tensor in header.items():
        start, end = (data_start + offset for offset in tensor["data_offsets"])
        if not data_start <= start <= end <= size:
            raise ValueError(f"{path.name} ends before tensor {name} does")
        entries[name] = Entry(tensor["dtype"], tensor["shape"], end - start, partial(_read, path, start, end))
    return entries


def _read(path: Path, start: int, end: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            file.seek(start)
            for offset in range(start, end, _CHUNK_BYTES):
                length = min(_CHUNK_BYTES, end - offset)
                chunk = file.read(length)
                if len(chunk) < length:
                    raise OSError("it shrank while it was being sent")
                yield chunk
    except OSError as cause:
        raise CoppiceError("IO_ERROR", f"cannot read {path}: {cause}") from cause
