"""Reads exports with pandas, DuckDB and datasets, and lets TRL's trainers take a step on each.

Takes {"model": folder, "files": [{"path", "trainer"}]} on stdin, and prints what was found in each file.
"""

import contextlib
import json
import os
import sys
import tempfile
from typing import Any


def step(trainer_name: str, folder: str, dataset: Any, scratch: str) -> dict[str, Any]:
    import torch
    import trl
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def load() -> Any:
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    model = load()
    before = [weight.detach().clone() for weight in model.parameters()]
    config = getattr(trl, f"{trainer_name}Config")(
        output_dir=scratch,
        max_steps=1,
        per_device_train_batch_size=2,
        learning_rate=1e-3,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to=[],
        save_strategy="no",
    )
    trainer = getattr(trl, f"{trainer_name}Trainer")(
        model=model,
        args=config,
        train_dataset=dataset,
        processing_class=AutoTokenizer.from_pretrained(folder),
        **({} if trainer_name == "SFT" else {"ref_model": load()}),
    )
    loss = trainer.train().training_loss
    moved = any(not torch.equal(old, new) for old, new in zip(before, model.parameters(), strict=True))
    return {"loss": loss, "moved": moved, "prepared": list(trainer.train_dataset)}


def examine(path: str, trainer: str | None, model: str, scratch: str) -> dict[str, Any]:
    import datasets
    import duckdb
    import pandas as pd

    is_parquet = path.endswith(".parquet")
    frame = (
        pd.read_parquet(path)
        if is_parquet
        else pd.read_json(path, lines=True, dtype=False, precise_float=True)
    )
    table = duckdb.sql(f"FROM '{path}'")
    dataset = datasets.load_dataset("parquet" if is_parquet else "json", data_files=path, split="train")
    return {
        "pandas": frame.to_dict("records"),
        "duckdb": [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()],
        "datasets": list(dataset),
        "step": trainer and step(trainer, model, dataset, scratch),
    }


def main() -> None:
    request = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        os.environ.update(HF_HOME=scratch, HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", OMP_NUM_THREADS="1")
        found = [
            examine(file["path"], file["trainer"], request["model"], scratch) for file in request["files"]
        ]
    json.dump(found, sys.stdout, default=lambda array: array.tolist())


if __name__ == "__main__":
    main()
