"""Retries and broken replies, against a scripted server on loopback."""

import json
import pickle
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch

import torch
from coppice_rl import Client
from support import Case

BUSY = (503, {"error": {"message": "busy", "code": "LIMIT_EXCEEDED"}})


@contextmanager
def scripted(*replies, reads=True):
    """Yields the URL and the bodies that came. A reply of None hangs up."""
    script, bodies = iter(replies), []

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0)) if reads else 0))
            if reply := next(script):
                text = json.dumps(reply[1]).encode()
                self.send_response(reply[0])
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(text)))
                self.send_header("Retry-After", "1")
                self.end_headers()
                self.wfile.write(text)

        do_GET = do_POST = do_PUT

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", bodies
        finally:
            server.shutdown()


class TransportTest(Case):
    def test_an_upload_is_sent_again_after_a_503(self):
        from safetensors.torch import load

        tensors = {"a": torch.randn(3, 5).T, "b": torch.randn(7).bfloat16()[2:]}
        replies = [*[BUSY] * 4, (200, {"version": 4})]
        with scripted(*replies) as (url, bodies), patch("coppice_rl._transport.time") as time:
            self.assertEqual(Client(url).update_weights(tensors), 4)
        self.assertEqual(bodies, [bodies[0]] * 5)
        torch.testing.assert_close(load(bodies[0]), tensors, rtol=0, atol=0)
        self.assertEqual([int(call.args[0]) for call in time.sleep.call_args_list], [1, 1, 1, 2])

    def test_retries_end(self):
        with scripted(BUSY, BUSY) as (url, bodies), patch("coppice_rl._transport.time"):  # noqa: SIM117
            with self.refused("LIMIT_EXCEEDED", "busy") as caught:
                Client(url, retries=1).resume()
        self.assertEqual(len(bodies), 2)
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).status, 503)

    def test_nothing_else_is_retried(self):
        with scripted((500, "oops"), None, (200, {"data": [{"owned_by": "vllm"}]})) as (url, bodies):
            for pattern in ["500: oops", "no answer from", "not a Coppice server"]:
                with self.refused("UNAVAILABLE", pattern):
                    Client(url).model()
        self.assertEqual(len(bodies), 3)

    def test_a_refusal_that_cuts_an_upload_short_is_read(self):
        too_large = (413, {"error": {"message": "too large", "code": "LIMIT_EXCEEDED"}})
        with scripted(too_large, reads=False) as (url, _), self.refused("LIMIT_EXCEEDED", "too large"):
            Client(url).update_weights({"a": torch.zeros(2**23)})

    def test_a_tied_head_is_sent_once(self):
        from safetensors.torch import load

        table = torch.randn(3, 5)
        with scripted(*[(200, {"version": 1})] * 2) as (url, bodies):
            for head in (table.detach(), table.clone()):
                Client(url).update_weights({"lm_head.weight": head, "wte.weight": table})
        self.assertEqual([len(load(body)) for body in bodies], [1, 2])

    def test_minus_infinity_comes_back(self):
        score = {"tokens": [1, 2], "logprobs": [-9999, 0], "entropy": [0, 0], "version": 0}
        with scripted((200, {"scores": [score]})) as (url, _):
            self.assertEqual(repr(Client(url).score("a", [[1, 2]])[0].logprobs), "[-inf, 0.0]")

    def test_bad_settings(self):
        for url in ["127.0.0.1:1", "http://127.0.0.1:port", None, "http://me:secret@127.0.0.1:1"]:
            with self.refused("INVALID_ARGUMENT", "^url: (?!.*secret)"):
                Client(url)
        for name, value in [("api_key", "secret\n"), ("timeout", float("nan")), ("retries", -1)]:
            with self.refused("INVALID_ARGUMENT", f"^{name}: (?!.*secret)"):
                Client("http://127.0.0.1:1", **{name: value})
