"""Runs each line of JSON, a workload, through OpenVINO GenAI.

Arguments: the exported model's folder, and as JSON its `scheduler` settings and `properties`.
"""

import json
import sys
import time
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai


def run(pipeline: Any, workload: dict[str, Any], staggers: bool) -> dict[str, Any]:
    is_greedy = workload["temperature"] == 0
    handles = []
    start = time.perf_counter()
    for index, prompt in enumerate(workload["prompts"]):
        config = genai.GenerationConfig(
            num_return_sequences=workload["n"],
            max_new_tokens=workload["newTokens"],
            ignore_eos=workload["ignoreEos"],
            do_sample=not is_greedy,
            temperature=float(workload["temperature"] or 1),
            top_k=0,
            top_p=float(workload["topP"]),
            logprobs=1,
            rng_seed=workload["seed"] + index,
        )
        handles.append(pipeline.add_request(index, openvino.Tensor(np.array([prompt], np.int64)), config))
        if staggers and index == 0:
            pipeline.step()  # a request finds only what is cached when it is added
    while pipeline.has_non_finished_requests():
        pipeline.step()
    outputs = [output for handle in handles for output in handle.read_all()]
    seconds = time.perf_counter() - start
    samples = [{"tokens": each.generated_ids, "logprobs": each.generated_log_probs} for each in outputs]
    return {"seconds": seconds, "samples": samples}


def main() -> None:
    folder, settings = sys.argv[1], json.loads(sys.argv[2])
    scheduler = genai.SchedulerConfig()
    for name, value in settings["scheduler"].items():
        setattr(scheduler, name, value)
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", settings["properties"])
    for line in sys.stdin:
        reply = run(pipeline, json.loads(line), scheduler.enable_prefix_caching)
        print(json.dumps(reply, allow_nan=False), flush=True)


if __name__ == "__main__":
    main()
