"""Runs each line of JSON, a workload, through vLLM. Arguments: folder, and the options of `LLM` as JSON."""

import json
import os
import sys
import time
from typing import Any


def run(llm: Any, workload: dict[str, Any]) -> dict[str, Any]:
    from vllm import SamplingParams

    if not llm.reset_prefix_cache():
        raise RuntimeError("vLLM kept its prefix cache")
    # Without a seed, for which it would draw each row apart.
    sampling = SamplingParams(
        n=workload["n"],
        max_tokens=workload["newTokens"],
        ignore_eos=workload["ignoreEos"],
        temperature=workload["temperature"],
        top_p=workload["topP"],
        logprobs=0,
        detokenize=False,
    )
    prompts = [{"prompt_token_ids": prompt} for prompt in workload["prompts"]]
    start = time.perf_counter()
    results = llm.generate(prompts, sampling, use_tqdm=False)
    seconds = time.perf_counter() - start
    samples = [
        {
            "tokens": list(output.token_ids),
            "logprobs": [
                top[token].logprob for token, top in zip(output.token_ids, output.logprobs, strict=True)
            ],
        }
        for result in results
        for output in result.outputs
    ]
    return {"seconds": seconds, "samples": samples}


def main() -> None:
    # vLLM and its libraries log to standard output, from their import on.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from vllm import LLM

    folder, options = sys.argv[1:]
    llm = LLM(folder, **json.loads(options))
    for line in sys.stdin:
        print(json.dumps(run(llm, json.loads(line)), allow_nan=False), file=replies, flush=True)


if __name__ == "__main__":
    main()
