import tempfile
import unittest
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from coppice_rl import Client, CoppiceError, serve

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "tests/fixtures/models"
COMMAND = ["node", ROOT / "dist/cli/main.js"]
RESOURCES = ExitStack()
SCRATCH = Path(RESOURCES.enter_context(tempfile.TemporaryDirectory()))
EXPECTED: dict[str, Any] = {}
KEY = "a-key"


@cache
def server() -> Client:
    """Of the model qwen2. All tests share it, so it has the weights that the last one left."""
    with patch("secrets.token_hex", return_value=KEY):
        return RESOURCES.enter_context(
            serve(MODELS / "qwen2", "--threads", "1", command=COMMAND, weights_root=SCRATCH)
        )


def uploader() -> Client:
    """A client of the same server that shares no folder with it."""
    return Client(server().url, api_key=KEY)


def scratch() -> Path:
    return Path(tempfile.mkdtemp(dir=SCRATCH))


def load(model: str, dtype: str = "float32") -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(MODELS / model, dtype=dtype)


def nudge(model: Any, scale: float = 0.05) -> Any:
    import torch

    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * scale)
    return model


def gap(
    model: Any, prompt: list[int], tokens: list[int], logprobs: list[float], temperature: float = 1
) -> float:
    """Between `logprobs` and the model's own."""
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].float()
    expected = (logits / temperature).log_softmax(-1)[range(len(tokens)), tokens]
    return float((expected - torch.tensor(logprobs)).abs().max())


class Case(unittest.TestCase):
    @contextmanager
    def refused(self, code: str, pattern: str = "") -> Iterator[Any]:
        with self.assertRaisesRegex(CoppiceError, pattern or ".") as caught:
            yield caught
        self.assertEqual(caught.exception.code, code, caught.exception)
