"""Answers each {folder} on stdin with its scalars as TensorBoard's readers have them.

Two readers stay open from line to line, as a running TensorBoard does. The third is new, and purges nothing.
"""

import json
import sys
from typing import Any

from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray


def scalars(reader: Any) -> Any:
    tags = reader.Reload().Tags()["scalars"]
    return {tag: [[each.step, each.value] for each in reader.Scalars(tag)] for tag in tags}


def tensors(reader: Any) -> Any:
    tags = reader.Reload().PluginTagToContent("scalars")
    return {
        tag: [[each.step, make_ndarray(each.tensor_proto).item()] for each in reader.Tensors(tag)]
        for tag in tags
    }


live: Any = None
for line in sys.stdin:
    folder = json.loads(line)["folder"]
    live = live or (
        event_accumulator.EventAccumulator(folder),
        plugin_event_accumulator.EventAccumulator(folder),
    )
    fresh = event_accumulator.EventAccumulator(folder, purge_orphaned_data=False)
    views = [scalars(fresh), scalars(live[0]), tensors(live[1])]
    print(
        json.dumps({"views": views, "times": [each.wall_time for each in fresh.Scalars("train/loss")]}),
        flush=True,
    )
