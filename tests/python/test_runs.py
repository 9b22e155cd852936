import json
import shutil
import sys
from unittest.mock import patch

from coppice_rl import read_run
from support import EXPECTED, ROOT, Case, scratch

RUNS = ROOT / "tests/fixtures/runs"


def copy(name):
    return shutil.copytree(RUNS / name, scratch() / name)


class RunsTest(Case):
    def test_both_formats_equal_read_run_in_node(self):
        for name, expected in EXPECTED["runs"].items():
            folder = copy(name)
            (folder / f".part-00000-00001.{name[3:]}.tmp").write_text("what a killed writer leaves")
            self.assertEqual(list(read_run(folder)), expected)
        self.assertEqual(repr(list(read_run(RUNS / "v1-jsonl"))), repr(list(read_run(RUNS / "v1-parquet"))))

    def test_a_changed_or_foreign_part_is_refused(self):
        for name in EXPECTED["runs"]:
            [part] = copy(name).glob("part-*")
            foreign = shutil.copy(part, part.with_stem("part-mine"))
            with self.refused("INVALID_INPUT", "part-mine.* checksum"):
                list(read_run(part.parent))
            foreign.unlink()
            part.write_bytes(part.read_bytes().replace(b"half", b"hall"))
            with self.refused("INVALID_INPUT", f"{part.name} does not match its checksum"):
                next(read_run(part.parent))

    def test_the_manifest_is_checked_at_once(self):
        path = copy("v1-jsonl") / "_manifest.json"
        manifest = json.loads(path.read_text())
        for text, code, pattern in [
            (json.dumps({"formatVersion": 2}), "RUN_MISMATCH", "version 2"),
            (json.dumps(manifest | {"format": "csv"}), "INVALID_INPUT", "not the manifest"),
            (json.dumps(manifest | {"columns": [1]}), "INVALID_INPUT", "not the manifest"),
            ("{", "INVALID_INPUT", "cannot read"),
        ]:
            path.write_text(text)
            with self.refused(code, pattern):
                read_run(path.parent)
        with self.refused("INVALID_INPUT", "not a run folder"):
            read_run(path)

    def test_only_parquet_needs_pyarrow(self):
        with patch.dict(sys.modules, {"pyarrow": None, "pyarrow.parquet": None}):
            self.assertEqual(len(list(read_run(RUNS / "v1-jsonl"))), 4)
            with self.refused("UNAVAILABLE", "pip install pyarrow"):
                next(read_run(RUNS / "v1-parquet"))
