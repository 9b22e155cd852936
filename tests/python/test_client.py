"""The client against a real server."""

import dataclasses
import os
import re
import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from coppice_rl import Client, serve
from support import COMMAND, EXPECTED, KEY, MODELS, ROOT, Case, scratch, server

MESSAGES = [{"role": "user", "content": "Größe 🌳?"}]


def snake_case(value):
    if not isinstance(value, dict):
        return value
    return {re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", key): snake_case(v) for key, v in value.items()}


class ClientTest(Case):
    @classmethod
    def setUpClass(cls):
        cls.client = server()
        cls.version = cls.client.update_weights(MODELS / "qwen2")

    def assert_same(self, results, name):
        for result, expected in zip(results, map(snake_case, EXPECTED[name]), strict=True):
            actual = {key: value for key, value in dataclasses.asdict(result).items() if value is not None}
            if top := actual.get("top_logprobs"):
                flat = {key: [item for position in top for item in position[key]] for key in top[0]}
                actual["top_logprobs"] = {"count": len(top[0]["tokens"]), **flat}
            if "version" in expected:
                expected["version"] = self.version
            else:
                expected["versions"] = [self.version] * len(expected["tokens"])
            self.assertEqual(actual, expected)

    def test_filters_equal_the_engines(self):
        filters = {"temperature": 0.7, "top_k": 40, "top_p": 0.9, "min_p": 0.01}
        extras = {"seed": 2**63 + 1, "rng_stream": 5, "raw_logprobs": True, "top_logprobs": 3}
        self.assert_same(self.client.generate(MESSAGES, n=3, max_tokens=13, **filters, **extras), "filtered")

    def test_penalties_and_stops_equal_the_engines(self):
        samples = self.client.generate(
            "one two",
            n=3,
            max_tokens=29,
            adaptive_temperature={"pivot": 2, "min": 1, "max": 5, "strength": 0.5},
            repetition_penalty=1.3,
            presence_penalty=0.4,
            frequency_penalty=0.2,
            logit_bias={7: 4, 290: 4},
            min_tokens=3,
            stop=["e"],
            stop_tokens=[7],
            ignore_eos=True,
            seed=-3,
        )
        self.assert_same(samples, "edited")

    def test_scores_equal_the_engines(self):
        self.assert_same(
            self.client.score(MESSAGES, ["yes", np.array([4, 5, 6])], temperature=0.5, top_logprobs=2),
            "scores",
        )

    def test_a_batch_takes_consecutive_streams(self):
        options = {"max_tokens": 7, "seed": 1}
        apart = self.client.generate([1, 2], n=2, **options) + self.client.generate(
            "a", rng_stream=2, **options
        )
        self.assertEqual(self.client.generate(prompts=[[1, 2], "a"], n=[2, 1], **options), apart)

    def test_describes_the_model(self):
        model = Client(f"{self.client.url}/v1/", api_key=KEY).model()
        self.assertEqual((model.version, model.vocab_size, model.max_model_len), (self.version, 307, 512))
        self.assertIn(290, model.eos_token_ids)

    def test_a_call_waits_while_paused(self):
        self.client.pause()
        with ThreadPoolExecutor() as pool:
            try:
                before = self.client.stats()["generated_tokens"]
                call = pool.submit(self.client.generate, "a", max_tokens=3, ignore_eos=True)
                self.assertTrue(self.client.is_paused())
                self.assertRaises(TimeoutError, call.result, 0.1)
            finally:
                self.client.resume()
            self.assertEqual(len(call.result()[0].tokens), 3)
        self.assertFalse(self.client.is_paused())
        self.assertEqual(self.client.stats()["generated_tokens"], before + 3)

    def test_errors_carry_the_servers_code(self):
        with self.refused("CONTEXT_LENGTH", "context length") as caught:
            self.client.generate([1] * 513)
        self.assertEqual(caught.exception.status, 400)
        with self.refused("INVALID_ARGUMENT", "top_?[pP]"):
            self.client.generate("a", top_p=2)
        with self.refused("INVALID_ARGUMENT", "temperature.*nan"):
            self.client.generate("a", temperature=float("nan"))
        with self.refused("INVALID_ARGUMENT", "seed"):
            self.client.generate("a", seed=1.5)

    def test_an_upload_without_the_key_is_refused(self):
        with self.assertRaisesRegex(Exception, "key") as caught:
            Client(self.client.url).update_weights(MODELS / "qwen2")
        self.assertEqual(caught.exception.status, 401)

    def test_the_server_ends_with_a_killed_python_that_has_forked(self):
        program = f"""
import os, sys, coppice_rl
with coppice_rl.serve({str(MODELS / "qwen2")!r}, "--threads", "1", command={list(map(str, COMMAND))}):
    if os.fork() == 0:
        os.close(2)
    print("ready", flush=True)
    sys.stdin.read()
    os._exit(0)
"""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), "TMPDIR": str(scratch())}
        with subprocess.Popen([sys.executable, "-c", program], env=environment, text=True, **pipes) as python:
            self.assertEqual([python.stdout.readline(), python.stdout.readline()], ["ready\n"] * 2)
            python.kill()
            # The server is the last to hold this pipe.
            self.assertTrue(select.select([python.stderr], [], [], 60)[0])
            self.assertEqual(python.stderr.read(), "")

    def test_a_server_at_another_precision(self):
        def logprobs(client):
            return client.generate([5, 6, 7], max_tokens=8, seed=0)[0].logprobs

        model = MODELS / "qwen2"
        with (
            serve(model, precision="int8", kv_dtype="f16", command=COMMAND) as named,
            serve(model, "--precision", "int8", "--kv-dtype", "f16", command=COMMAND) as flagged,
        ):
            self.assertEqual(logprobs(named), logprobs(flagged))

    def test_a_server_that_cannot_start(self):
        with self.refused("UNAVAILABLE", "cannot run"), serve("m", command=[scratch() / "absent"]):
            pass
        with self.refused("UNAVAILABLE", "status 2"), serve("m", "--no-such-flag", command=COMMAND):
            pass
        with self.refused("INVALID_ARGUMENT", "--api-key"), serve("m", "--api-key=k", command=COMMAND):
            pass
