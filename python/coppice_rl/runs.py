"""Reads run folders."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from .errors import CoppiceError, invalid

_FORMAT_VERSION = 1
_MANIFEST = "_manifest.json"
_PART = re.compile(r"part-\d+-\d+-([0-9a-f]+)\.\w+")
_PARQUET_BATCH_ROWS = 1024

Row = dict[str, Any]


def read_run(path: str | os.PathLike[str]) -> Iterator[Row]:
    """Streams the rows of a run folder, finished or not. Both formats give the same values.

    The manifest is checked at once, and each part's checksum before its first row.
    """
    if not isinstance(path, str | os.PathLike):
        raise invalid("path", "a string or a path", path)
    folder = Path(path)
    return _rows(folder, _read_manifest(folder))


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / _MANIFEST
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise CoppiceError("INVALID_INPUT", f"{folder} is not a run folder: it has no {_MANIFEST}") from None
    except (OSError, ValueError) as cause:
        raise CoppiceError("INVALID_INPUT", f"cannot read {path}: {cause}") from cause
    match manifest:
        case {"formatVersion": int(version)} if version > _FORMAT_VERSION:
            limit = f"this release reads up to {_FORMAT_VERSION}; upgrade coppice-rl"
            raise CoppiceError("RUN_MISMATCH", f"{folder} has format version {version}, and {limit}")
        case {"formatVersion": int(), "format": "jsonl" | "parquet", "columns": list(columns)}:
            if all(isinstance(column, dict) and {"name", "type"} <= column.keys() for column in columns):
                return manifest
    raise CoppiceError("INVALID_INPUT", f"{path} is not the manifest of a coppice run")


def _rows(folder: Path, manifest: dict[str, Any]) -> Iterator[Row]:
    decode = _decode_jsonl if manifest["format"] == "jsonl" else _decode_parquet
    types = {column["name"]: column["type"] for column in manifest["columns"]}
    for path in sorted(folder.glob(f"part-*.{manifest['format']}")):
        try:
            # Opened once, so the bytes that were checked are the ones read, even while a job replaces them.
            with path.open("rb") as file:
                _verify(path, file)
                yield from decode(file, types)
        except OSError as cause:
            raise CoppiceError("IO_ERROR", f"cannot read {path}: {cause}") from cause


def _verify(path: Path, file: BinaryIO) -> None:
    digest = hashlib.sha256()
    while chunk := file.read(2**20):
        digest.update(chunk)
    file.seek(0)
    name = _PART.fullmatch(path.name)
    if not name or name[1] != digest.hexdigest()[:8]:
        remedy = "run the job again to replace it"
        raise CoppiceError("INVALID_INPUT", f"{path} does not match its checksum; {remedy}")


def _decode_jsonl(file: BinaryIO, types: dict[str, str]) -> Iterator[Row]:
    # JSON writes 1.0 as 1, and a list of integers would become an integer tensor.
    floats = [name for name, kind in types.items() if "float" in kind]
    for line in file:
        row = json.loads(line)
        for name in floats:
            if (value := row[name]) is not None:
                row[name] = [float(item) for item in value] if isinstance(value, list) else float(value)
        yield row


def _decode_parquet(file: BinaryIO, types: dict[str, str]) -> Iterator[Row]:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError as cause:
        raise CoppiceError("UNAVAILABLE", "reading Parquet needs pyarrow: pip install pyarrow") from cause
    encoded = [name for name, kind in types.items() if kind == "json"]
    for batch in ParquetFile(file).iter_batches(_PARQUET_BATCH_ROWS):
        for row in batch.to_pylist():
            yield row | {name: json.loads(row[name]) for name in encoded if row[name] is not None}
