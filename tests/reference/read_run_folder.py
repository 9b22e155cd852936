"""Opens run folders with pandas, DuckDB and datasets, and prints the rows that each of them finds."""

import json
import os
import sys
import tempfile
from pathlib import Path


def with_pandas(folder: Path, file_format: str) -> list[dict]:
    import pandas as pd

    if file_format == "parquet":
        frame = pd.read_parquet(folder)
    else:
        parts = sorted(folder.glob("part-*.jsonl"))
        frame = pd.concat(pd.read_json(part, lines=True, dtype=False, precise_float=True) for part in parts)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def with_duckdb(folder: Path, file_format: str) -> list[dict]:
    import duckdb

    result = duckdb.sql(f"FROM '{folder}/*.{file_format}'")
    return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


def with_datasets(folder: Path) -> list[dict]:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HF_HOME=home, HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
        import datasets

        return list(datasets.load_dataset(str(folder), split="train", cache_dir=home))


def with_each(folder: Path) -> dict[str, list[dict]]:
    file_format = json.loads((folder / "_manifest.json").read_text())["format"]
    return {
        "pandas": with_pandas(folder, file_format),
        "duckdb": with_duckdb(folder, file_format),
        "datasets": with_datasets(folder),
    }


def main() -> None:
    rows = [with_each(Path(folder)) for folder in sys.argv[1:]]
    json.dump(rows, sys.stdout, default=lambda array: array.tolist())


if __name__ == "__main__":
    main()
