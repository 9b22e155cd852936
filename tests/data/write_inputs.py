"""Writes input files with the libraries that people use, and prints the rows that each should give.

Usage: write_inputs.py FOLDER [PARQUET_FILE...]. The further files are only read.
"""

import base64
import datetime as dt
import json
import math
import sys
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Any

import datasets
import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904

Row = dict[str, Any]


def plain(value: Any, kind: pa.DataType) -> Any:
    """A value of pyarrow's, by the rules of docs/reference/input.md."""
    if value is None:
        return None
    if pa.types.is_map(kind):
        return {str(key): plain(item, kind.item_type) for key, item in value}
    if isinstance(value, dict):
        return {field.name: plain(value[field.name], field.type) for field in kind}
    if isinstance(value, list):
        return [plain(item, kind.value_type) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    if isinstance(value, uuid.UUID) or (isinstance(value, int) and abs(value) >= 2**53):
        return str(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, dt.datetime | dt.time):
        text = value.isoformat().removesuffix("+00:00")
        return (text.rstrip("0") if "." in text else text) + ("Z" if value.tzinfo else "")
    return value.isoformat() if isinstance(value, dt.date) else value


def read(path: Path) -> list[Row]:
    return rows_of(pq.read_table(path))


def rows_of(table: pa.Table) -> list[Row]:
    return [plain(row, pa.struct(table.schema)) for row in table.to_pylist()]


def every_type(count: int) -> pa.Table:
    """Cycles of different lengths, so that nulls and empty lists fall on every side of a page's end."""
    turn = pa.struct([("role", pa.string()), ("ids", pa.list_(pa.int64()))])
    strict = pa.struct([pa.field("a", pa.int32(), nullable=False)])
    cycles: dict[str, tuple[pa.DataType, list[Any]]] = {
        "int64": (pa.int64(), [2**53 + 1, -(2**63), None, 2**53 - 1, 0]),
        "uint64": (pa.uint64(), [2**64 - 1, 1, None]),
        "uint32": (pa.uint32(), [2**32 - 1, 1]),
        "float": (pa.float32(), [0.1, math.nan, -math.inf, None]),
        "bool": (pa.bool_(), [True, None, False]),
        "text": (pa.string(), ["Größe 🌳", "", None, "long " * 300]),
        "bytes": (pa.binary(), [b"\xff\x00", b"text", None]),
        "small": (pa.decimal128(5, 2), [Decimal("1.50"), Decimal("-0.07"), None]),
        "large": (pa.decimal128(38, 9), [Decimal("-1234567890123456789.123456789"), Decimal(0)]),
        "date": (pa.date32(), [dt.date(1969, 12, 31), None, dt.date(2024, 2, 29)]),
        "time": (pa.time64("us"), [dt.time(1, 2, 3, 450), dt.time(0)]),
        "naive": (pa.timestamp("ns"), [-1, 1_700_000_000_123_456_789, None]),
        "utc": (pa.timestamp("ms", "UTC"), [0, 1_700_000_000_120]),
        "nothing": (pa.null(), [None]),
        "lists": (pa.list_(pa.list_(pa.int32())), [[[1], [], None, [None, 2]], [], None, [list(range(90))]]),
        "turns": (pa.list_(turn), [[{"role": "user", "ids": [2**60]}, None], None, [{"ids": []}]]),
        "struct": (turn, [{"role": "a", "ids": None}, None, {"role": None, "ids": [1, 2]}]),
        "map": (pa.map_(pa.string(), pa.int64()), [[("a", 1), ("b", None)], [], None]),
        "strict": (strict, [{"a": 1}, {"a": 2}]),
    }
    columns = [pa.array([each[i % len(each)] for i in range(count)], kind) for kind, each in cycles.values()]
    fields = [pa.field(name, kind, nullable=name != "strict") for name, (kind, _) in cycles.items()]
    return pa.table(columns, schema=pa.schema(fields))


def write_parquet(folder: Path, chats: list[Row]) -> None:
    table = every_type(1301)
    small_pages = {"data_page_size": 200, "write_batch_size": 7}
    for codec in ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]:
        pq.write_table(table.slice(0, 61), folder / f"{codec}.parquet", compression=codec)
    pq.write_table(table, folder / "pages.parquet", use_dictionary=False, **small_pages)
    pq.write_table(table, folder / "pages-v2.parquet", data_page_version="2.0", **small_pages)
    pq.write_table(table, folder / "groups.parquet", row_group_size=97, store_decimal_as_integer=True)
    pq.write_table(table.slice(0, 0), folder / "empty.parquet")
    copied = duckdb.read_parquet(str(folder / "groups.parquet")).select("*, uuid() AS key")
    copied.write_parquet(str(folder / "duckdb.parquet"))
    frame = pd.DataFrame(chats).assign(kind=pd.Categorical(["a", "b", "a"]), half=np.float16(0.5))
    frame.iloc[[2, 0]].to_parquet(folder / "pandas.parquet")
    datasets.Dataset.from_list(chats).to_parquet(folder / "datasets.parquet")


def write_text(folder: Path, chats: list[Row]) -> list[Path]:
    """Each file holds `chats`."""
    frame = pd.DataFrame(chats, index=[2, 0, 1])
    for orient in ["records", "columns", "index", "split"]:
        frame.to_json(folder / f"{orient}.json", orient=orient)
    frame.to_json(folder / "table.json", orient="table", index=False)
    frame.to_csv(folder / "pandas.csv", index=False)
    frame.to_csv(folder / "pandas.tsv.gz", index=False, sep="\t", encoding="utf-16")
    datasets.Dataset.from_list(chats).to_csv(folder / "datasets.csv")  # its lists print as NumPy's
    datasets.Dataset.from_list(chats).to_json(folder / "datasets.jsonl")
    for engine in ["openpyxl", "xlsxwriter"]:
        # openpyxl refuses control characters, which the repr of a list escapes.
        frame.to_excel(folder / f"{engine}.xlsx", index=False, engine=engine)
    for name in ["datasets.jsonl", "pandas.csv", "records.json", "openpyxl.xlsx"]:
        with pa.CompressedOutputStream(folder / f"{name}.zst", "zstd") as file:
            file.write((folder / name).read_bytes())
    return [path for path in folder.iterdir() if path.suffix != ".parquet"]


def write_arrow(folder: Path, chats: list[Row]) -> dict[Path, list[Row]]:
    folder.mkdir()
    count = 301
    words = pa.array([["a", None, "a text of more than twelve bytes"][i % 3] for i in range(count)])
    lists = [[[1, None], None, [3, 4]][i % 3] for i in range(count)]
    only_in_arrow = {
        "large_text": words.cast(pa.large_string()),
        "view": words.cast(pa.string_view()),
        "dictionary": words.dictionary_encode(),
        "categories": pa.ListArray.from_arrays(range(count + 1), words.dictionary_encode()),
        "runs": pa.RunEndEncodedArray.from_arrays([5, 200, count], words[:3]),
        "union": pa.UnionArray.from_sparse(
            pa.array([i % 2 for i in range(count)], pa.int8()), [words, pa.array(range(count))]
        ),
        "large_list": pa.array(lists, pa.large_list(pa.int8())),
        "list_view": pa.array(lists, pa.list_view(pa.int16())),
        "pair": pa.array(lists, pa.list_(pa.float16(), 2)),
        "uuid": pa.array([uuid.UUID(int=7**i % 2**128).bytes for i in range(count)], pa.uuid()),
        "seconds": pa.array(range(count), pa.time32("s")),
        "day": pa.array([dt.date(1900 + i, 1, 2) for i in range(count)], pa.date64()),
        "tiny": pa.array([Decimal(i - 9) / 10 for i in range(count)], pa.decimal32(5, 1)),
        "__proto__": words,
    }
    table = every_type(count)
    for name, column in only_in_arrow.items():
        table = table.append_column(name, column)
    expected = {}
    for new in [pa.ipc.new_stream, pa.ipc.new_file]:
        for codec in [None, "lz4", "zstd"]:
            path = folder / f"{new.__name__}-{codec}.arrow"
            with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
                writer.write_table(table, max_chunksize=97)
            expected[path] = rows_of(table)

    # A dictionary that grows, and then is replaced.
    growing = [
        pa.record_batch({"word": pa.array(list(each)).dictionary_encode()}) for each in ["ab", "abca", "z"]
    ]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream(folder / "deltas.arrow", growing[0].schema, options=options) as writer:
        for batch in growing:
            writer.write_batch(batch)
    expected[folder / "deltas.arrow"] = [{"word": word} for word in "ababcaz"]

    pd.DataFrame(chats).to_feather(folder / "pandas.feather")
    data = datasets.Dataset.from_list(chats)
    data.save_to_disk(folder / "saved", num_shards=2)
    datasets.load_from_disk(folder / "saved").map(lambda row: {"id": "cached"})  # leaves a cache beside it
    datasets.DatasetDict(test=data.select([0]), train=data).save_to_disk(folder / "splits")
    expected |= {folder / name: chats for name in ["pandas.feather", "saved", "splits"]}
    return expected | {folder / "splits" / "test": chats[:1]}


def write_sheets(folder: Path) -> dict[Path, list[Row]]:
    folder.mkdir()
    cases = [  # a value, its number format, and its text
        (7, "000", "007"),
        (-1234.5, "#,##0.00;[Red](#,##0.00)", "-1234.5"),
        (0.1, '0.0 "days"', "0.1"),
        (2.5e-12, "0.00E+00", "2.5e-12"),
        (0.07, "0%", "7%"),
        (True, "General", "TRUE"),
        (" <a> & \n🌳 ", "@", " <a> & \n🌳 "),
        (dt.date(2024, 2, 29), "d-mmm-yy", "2024-02-29"),
        (dt.datetime(1999, 12, 31, 23, 59, 58), "yyyy-mm-dd hh:mm:ss", "1999-12-31T23:59:58"),
        (dt.time(1, 2, 3), "h:mm:ss", "01:02:03"),
        (dt.timedelta(hours=25, minutes=1), "[h]:mm:ss", "25:01:00"),
    ]
    rows = [{"question": f"q{i}", "answer": text} for i, (_, _, text) in enumerate(cases)]

    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active.append(["Made in May"])
    hidden = book.create_sheet("Old")
    hidden.sheet_state = "hidden"
    for row in [["question"], ["old"]]:
        hidden.append(row)
    sheet = book.create_sheet("Tasks")
    for row in [["Our tasks"], [], ["question", "answer"]]:
        sheet.append(row)
    for i, (value, code, _) in enumerate(cases):
        sheet.append([f"q{i}", value])
        sheet.cell(sheet.max_row, 2).number_format = code
    book.save(folder / "openpyxl.xlsx")
    expected = {folder / "openpyxl.xlsx": rows, folder / "openpyxl.xlsx:old": [{"question": "old"}]}

    for is_inline in [False, True]:
        path = folder / f"xlsxwriter-{is_inline}.xlsx"
        with xlsxwriter.Workbook(path, {"constant_memory": is_inline}) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["question", "answer"])
            for i, (value, code, _) in enumerate(cases):
                sheet.write(i + 1, 0, f"q{i}")
                sheet.write(i + 1, 1, value, book.add_format({"num_format": code}))
            sheet.write(200, 0, "a\r\x07_x0041_")
            sheet.write_formula(200, 1, "=0.1+0.2", None, 0.1 + 0.2)
            sheet.write_rich_string(200, 3, "ch", book.add_format({"bold": True}), "eck")
        expected[path] = [*rows, {"question": "a\r\x07_x0041_", "answer": "0.3", "column_4": "check"}]
    return expected


def main() -> None:
    folder = Path(sys.argv[1])
    chats = [
        {
            "id": f"t{i}",
            "prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}],
            "reward_model": {"style": "rule", "ground_truth": f"00{i}"},
        }
        for i, text in enumerate(
            ['It\'s "2",\n\tor \\frac{1}{2}?', "Größe\xa0🌳\x07\U000e0001", "None, True"]
        )
    ]
    write_parquet(folder, chats)
    expected = {str(path): chats for path in write_text(folder, chats)}
    others = write_arrow(folder / "arrow", chats) | write_sheets(folder / "sheets")
    expected |= {str(path): rows for path, rows in others.items()}
    expected |= {str(path): read(path) for path in [*folder.glob("*.parquet"), *map(Path, sys.argv[2:])]}
    print(json.dumps(expected))


if __name__ == "__main__":
    main()
