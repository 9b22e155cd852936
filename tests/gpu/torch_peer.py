"""Times eager torch on the jobs that `coppice_gpu_check --list-jobs` prints, one to a line of stdin.

Prints microseconds and the job. The argument is the device, `cuda` by default.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Turn = Callable[[int], object]

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cuda"
ON_GPU = DEVICE == "cuda"
BEYOND_CACHE_BYTES = 256 << 20 if ON_GPU else 1
ROUNDS, TURNS = (9, 30) if ON_GPU else (1, 1)


def rotating(
    *shape: int, dtype: torch.dtype = torch.float32, deviation: float = 1
) -> Callable[[int], Tensor]:
    """Gives each turn another tensor, where one alone would fit the L2 cache."""
    first = torch.randn(shape, dtype=dtype) * deviation
    copies = [first.clone() for _ in range(-(-BEYOND_CACHE_BYTES // first.nbytes))]
    return lambda turn: copies[turn % len(copies)]


def entropy_of(logprobs: Tensor) -> Tensor:
    return -(logprobs.exp() * logprobs).sum(-1)


def token_logprobs(rows: int, vocab: int, deviation: float) -> Turn:
    logits = rotating(rows, vocab, deviation=deviation)

    def run(turn: int) -> Tensor:
        logprobs = logits(turn).log_softmax(-1)
        return torch.stack([logprobs[:, 0], entropy_of(logprobs)]).cpu()

    return run


def sample(rows: int, vocab: int, deviation: float, top_p: float) -> Turn:
    logits = rotating(rows, vocab, deviation=deviation)

    def run(turn: int) -> Tensor:
        logprobs = logits(turn).log_softmax(-1)
        chances = logprobs.exp()
        if top_p < 1:
            chances, order = chances.sort(-1, descending=True)
            chances[chances.cumsum(-1) - chances >= top_p] = 0
        tokens = torch.multinomial(chances, 1)
        if top_p < 1:
            tokens = order.gather(-1, tokens)
        return torch.stack([tokens[:, 0], logprobs.gather(-1, tokens)[:, 0], entropy_of(logprobs)]).cpu()

    return run


def clipped_loss(logprobs: Tensor, old: Tensor, advantages: Tensor) -> Tensor:
    gap = logprobs - old
    surrogate = torch.minimum(gap.exp() * advantages, gap.exp().clamp(0.8, 1.2) * advantages)
    return (0.1 * ((-gap).exp() + gap - 1) - surrogate).sum()


def policy_loss(rows: int) -> Turn:
    logprobs, old, advantages = torch.randn(rows, requires_grad=True), torch.randn(rows), torch.randn(rows)
    return lambda _: torch.autograd.grad(clipped_loss(logprobs, old, advantages), logprobs)[0].cpu()


def logits_loss(rows: int, vocab: int, bits: int) -> Turn:
    logits = torch.randn(
        rows, vocab, dtype=torch.float32 if bits == 32 else torch.bfloat16, requires_grad=True
    )
    old, advantages = torch.randn(rows), torch.randn(rows)

    def run(_: int) -> float:
        logprobs = logits.log_softmax(-1, dtype=torch.float32)
        loss = clipped_loss(logprobs[:, 1], old, advantages) - 0.01 * entropy_of(logprobs).sum()
        torch.autograd.grad(loss, logits)
        return loss.item()

    return run


def attention(prefix: int, samples: int, shared: int) -> Turn:
    """The queries of a KV head go in as one sequence: with `shared`, those of all samples together."""
    batch, queries_per_head = (1, 3 * samples) if shared else (samples, 3)
    queries, cache = torch.randn(batch, 3, queries_per_head, 64), rotating(2, batch, 3, prefix, 64)
    return lambda turn: functional.scaled_dot_product_attention(queries, cache(turn)[0], cache(turn)[1])


def linear(rows: int, width: int, tensor_cores: int) -> Turn:
    """Torch has no mixed product: all in bf16 against tensor cores, and otherwise all in float32."""
    dtype = torch.bfloat16 if tensor_cores else torch.float32
    inputs, weight = torch.randn(rows, width, dtype=dtype), rotating(width, width, dtype=dtype)
    return lambda turn: functional.linear(inputs, weight(turn))


def norm(rows: int, width: int) -> Turn:
    inputs, weight = torch.randn(rows, width), torch.randn(width)
    return lambda _: functional.rms_norm(inputs, [width], weight, 1e-5)


def swiglu(rows: int, width: int) -> Turn:
    gate, up = torch.randn(rows, width).chunk(2, -1)
    return lambda _: functional.silu(gate) * up


PEERS: list[Callable[..., Turn]] = [
    token_logprobs,
    sample,
    policy_loss,
    logits_loss,
    attention,
    linear,
    norm,
    swiglu,
]


def microseconds(turn: Turn) -> float:
    """The median of the rounds after the first."""
    times = []
    for first in range(0, (ROUNDS + 1) * TURNS, TURNS):
        start = time.perf_counter()
        for index in range(first, first + TURNS):
            turn(index)
        if ON_GPU:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6 / TURNS)
    return statistics.median(times[1:])


def main() -> None:
    torch.set_default_device(DEVICE)
    peers = {peer.__name__: peer for peer in PEERS}
    for job in sys.stdin.read().splitlines():
        name, *settings = job.split()
        if name in peers:
            pairs = (setting.split("=") for setting in settings)
            sizes = {key: float(value) if "." in value else int(value) for key, value in pairs}
            print(f"{microseconds(peers[name](**sizes)):.2f} {job}")


if __name__ == "__main__":
    main()
