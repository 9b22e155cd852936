"""Writes logged episodes with pandas, or checks what `coppice returns` made of them.

Usage: offline_tables.py FOLDER write|check
"""

import json
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

GAMMA, LAMBDA = 0.9, 0.8


def episodes() -> pd.DataFrame:
    random = np.random.default_rng(0)
    lengths = random.integers(1, 9, 31)
    steps = pd.DataFrame(
        {"episode": episode, "step": step, "done": step == length - 1}
        for episode, length in enumerate(lengths)
        for step in range(length)
    )
    steps[["reward", "value"]] = random.normal(size=(len(steps), 2))
    steps["observation"] = random.normal(size=(len(steps), 3)).round(4).tolist()
    return steps.sample(frac=1, random_state=0).reset_index(drop=True)


def expected(steps: pd.DataFrame) -> pd.DataFrame:
    steps = steps.sort_values(["episode", "step"])
    groups = steps.groupby("episode")
    deltas = steps["reward"] + GAMMA * groups["value"].shift(-1, fill_value=0) - steps["value"]
    steps["advantage"] = deltas.groupby(steps["episode"]).transform(
        lambda d: [(GAMMA * LAMBDA) ** np.arange(len(d) - t) @ d.to_numpy()[t:] for t in range(len(d))]
    )
    returns = groups["reward"].sum().to_numpy()
    design = np.c_[np.array(groups["observation"].first().tolist()), np.ones(len(returns))]
    gains = returns - design @ np.linalg.lstsq(design, returns)[0]
    weights = np.exp((gains - gains.min()) / np.ptp(gains) / 0.1)[steps["episode"]]
    steps["weight_aw"] = weights / weights.sum()
    return steps.sort_index()


def main() -> None:
    folder, steps = Path(sys.argv[1]), episodes()
    if sys.argv[2] == "write":
        steps.to_parquet(folder / "in.parquet")
        steps.to_csv(folder / "in.csv", index=False)
        steps.to_json(folder / "in.jsonl", orient="records", lines=True, double_precision=15)
        print("null")
        return
    wanted = expected(steps)
    columns = ["episode", "step", "done", "reward", "value", "advantage", "weight_aw"]
    errors = {}
    for path in sorted(folder.glob("out.*")):
        if path.suffix == ".jsonl":
            frame = pd.read_json(path, lines=True, precise_float=True)
        else:
            frame = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
        for reader, table in [("pandas", frame), ("duckdb", duckdb.execute(f"FROM '{path}'").df())]:
            assert list(table[columns].dtypes) == list(wanted[columns].dtypes), (path, reader, table.dtypes)
            gaps = table[columns].to_numpy(float) - wanted[columns].to_numpy(float)
            errors[f"{path.name} in {reader}"] = np.abs(gaps).max()
    print(json.dumps(errors))


main()
