"""Compares coppice_rl.torch, installed in argv[1], with eager torch. Then runs the cases on stdin."""

import itertools
import json
import pickle
import sys
import traceback

import torch
from torch.testing import assert_close

sys.path.insert(0, sys.argv[1])
from coppice_rl import CoppiceError  # noqa: E402
from coppice_rl.torch import (
    Objective,
    Totals,
    head_loss,
    logits_loss,
    policy_loss,
    token_logprobs,
)  # noqa: E402

torch.manual_seed(0)
B, T, V, W, TEMPERATURE, UPSTREAM = 3, 7, 131, 19, 0.7, -2.5
MASK = torch.arange(T) < torch.tensor([[7], [2], [5]])
TOKENS = torch.randint(V, (B, T)).masked_fill(~MASK, -100)
ADVANTAGES = torch.tensor([1.3, -0.4, -1.1])
OPTIONS = {"clip_high": 0.28, "kl": {"coefficient": 0.04}, "entropy_coefficient": 0.01}
GRPO = Objective("grpo", **OPTIONS)
GSPO = pickle.loads(pickle.dumps(Objective("gspo", clip_low=0.2, **OPTIONS)))


def eager_logprobs(logits):
    every = (logits.double() / TEMPERATURE).log_softmax(-1)
    return every.gather(-1, TOKENS.clamp(min=0)[..., None])[..., 0] * MASK, -(every.exp() * every).sum(
        -1
    ) * MASK


def inputs_near(logits):
    logprobs = eager_logprobs(logits.detach())[0].float()
    old, ref = (logprobs + 0.4 * torch.randn(B, T) for _ in range(2))
    return {"mask": MASK, "advantages": ADVANTAGES, "old_logprobs": old, "ref_logprobs": ref}


def eager_loss(logits, inputs, objective=GRPO):
    def mean(values):
        return (values * MASK).sum(1, keepdim=True) / MASK.sum(1, keepdim=True)

    logprobs, entropy = eager_logprobs(logits)
    gap, drift = logprobs - inputs["old_logprobs"], inputs["ref_logprobs"] - logprobs
    ratio = (mean(gap) if objective is GSPO else gap).exp()
    surrogate = torch.minimum(ratio * ADVANTAGES[:, None], ratio.clamp(0.8, 1.28) * ADVANTAGES[:, None])
    return mean(-surrogate + 0.04 * (drift.exp() - drift - 1) - 0.01 * entropy).mean()


def compare(ours, eager, *leaves):
    assert_close(ours.double(), eager, rtol=1e-5, atol=1e-6)
    gradients = (torch.autograd.grad(UPSTREAM * loss, leaves) for loss in (ours, eager))
    for actual, wanted in zip(*gradients, strict=True):
        largest = wanted.abs().max().item()
        assert largest > 0
        # Each side rounds to the dtype, and ours does so again when it scales.
        assert_close(actual, wanted, rtol=2 * torch.finfo(actual.dtype).eps, atol=2e-5 * largest)


def raises(text, call, code="INVALID_ARGUMENT"):
    try:
        call()
    except (CoppiceError, RuntimeError) as error:
        assert text in str(error) and getattr(error, "code", None) == code, error
    else:
        raise AssertionError(f"nothing raised '{text}'")


def check_logits_loss():
    dtypes = (torch.float32, torch.bfloat16, torch.float16)
    views = (lambda x: x[:, :T].contiguous(), lambda x: x[:, 1:-1], lambda x: x[:, :T].mT.contiguous().mT)
    for dtype, view, objective, in_place in itertools.product(dtypes, views, (GRPO, GSPO), (False, True)):
        leaf = torch.randn(B, T + 2, V).to(dtype).requires_grad_()
        inputs = inputs_near(view(leaf))
        options = {"temperature": TEMPERATURE, "in_place": in_place, "grad_scale": 64}
        ours = logits_loss(view(leaf.clone()), TOKENS, objective, **options, **inputs)
        assert_close(ours.logprobs, eager_logprobs(view(leaf))[0].float())
        compare(ours.loss, eager_loss(view(leaf), inputs, objective), leaf)


def check_a_slice_is_not_copied():
    logits = torch.randn(B, T + 1, V, requires_grad=True).clone()[:, :-1]
    loss = logits_loss(logits, TOKENS, GRPO, in_place=True, **inputs_near(logits)).loss
    assert torch.autograd.grad(3 * loss, logits, retain_graph=True)[0].data_ptr() == logits.data_ptr()
    raises("second backward", loss.backward)


def check_overwriting_saved_logits_raises():
    logits = torch.randn(B, T, V, requires_grad=True).tanh()
    loss = logits_loss(logits, TOKENS, GRPO, in_place=True, **inputs_near(logits)).loss
    raises("modified by an inplace operation", loss.backward, None)


def check_head_loss():
    for dtype, trains_head in itertools.product((torch.float32, torch.bfloat16), (True, False)):
        hidden = torch.randn(B, T + 1, W).to(dtype).requires_grad_()
        weight = (0.3 * torch.randn(V, W)).to(dtype).requires_grad_(trains_head)
        logits = hidden[:, :-1].double() @ weight.double().T
        inputs = inputs_near(logits)
        ours = head_loss(
            hidden[:, :-1], weight, TOKENS, GRPO, temperature=TEMPERATURE, chunk_bytes=2000, **inputs
        )
        compare(ours.loss, eager_loss(logits, inputs), *[hidden, weight][: 1 + trains_head])


def check_token_logprobs_then_policy_loss():
    for dtype in (torch.float32, torch.bfloat16):
        leaf = torch.randn(B, T + 1, V).to(dtype).requires_grad_()
        inputs = inputs_near(leaf[:, :-1])
        logprobs, entropy = token_logprobs(leaf[:, :-1], TOKENS, mask=MASK, temperature=TEMPERATURE)
        compare(
            policy_loss(logprobs, GRPO, entropy=entropy, **inputs).loss,
            eager_loss(leaf[:, :-1], inputs),
            leaf,
        )


def check_packed_micro_batches_add_up():
    leaf = torch.randn(B, T, V, requires_grad=True)
    inputs = inputs_near(leaf)
    total = 0
    for part, offsets in ((slice(0, 2), [0, 7, 9]), (slice(2, 3), [0, 5])):
        packed = {name: inputs[name][part][MASK[part]] for name in ("old_logprobs", "ref_logprobs")}
        packed |= {"offsets": offsets, "advantages": ADVANTAGES[part], "totals": Totals(MASK.sum(), B)}
        total += logits_loss(
            leaf[part][MASK[part]], TOKENS[part][MASK[part]], GRPO, temperature=TEMPERATURE, **packed
        ).loss
    compare(total, eager_loss(leaf, inputs), leaf)


def check_exact_kl():
    leaf, hidden, weight = (
        torch.randn(B, T + 1, V, requires_grad=True),
        torch.randn(B, T, W),
        torch.randn(V, W) / 4,
    )
    objective = Objective("dapo", kl={"estimator": "exact", "coefficient": 0.5})
    inputs = {"mask": MASK, "advantages": torch.zeros(B), "old_logprobs": torch.zeros(B, T)}
    for teacher in (hidden @ weight.T, (hidden, weight)):
        own, other = leaf[:, :-1].double().log_softmax(-1), (hidden @ weight.T).double().log_softmax(-1)
        ours = logits_loss(leaf[:, :-1], TOKENS, objective, ref_logits=teacher, **inputs)
        compare(ours.loss, 0.5 * (own.exp() * (own - other)).sum(-1)[MASK].mean(), leaf)


def check_an_empty_mask_gives_zeros():
    leaf = torch.full((B, T, V), torch.nan, requires_grad=True)
    loss = logits_loss(leaf, TOKENS, GRPO, **inputs_near(leaf) | {"mask": torch.zeros(B, T)}).loss
    assert loss == 0 and (torch.autograd.grad(loss, leaf)[0] == 0).all()


def check_bad_input():
    good = torch.randn(B, T, V)

    def call(logits=good, tokens=TOKENS, objective=GRPO, **changes):
        return lambda: logits_loss(logits, tokens, objective, **inputs_near(good) | changes)

    raises("tokens[0]: expected a token id", call(tokens=TOKENS + 2**32))
    raises("tokens: expected the shape [3, 7]", call(tokens=TOKENS.T))
    raises("logits: expected float32", call(good.double()))
    raises("row 0 holds NaN", call(good * torch.nan), "NON_FINITE")
    raises("temperature: expected", call(temperature=torch.nan))
    raises("needs refLogprobs", call(ref_logprobs=None))
    raises("unknown input 'wieghts'", call(wieghts=ADVANTAGES))
    raises("oldLogprobs: expected one for each token", call(old_logprobs=ADVANTAGES))
    by_group = Objective("ppo", aggregate="group-mean")
    raises("of the whole step", call(objective=by_group, groups=torch.arange(B), totals=Totals(50, 9)))
    raises("clipLow: expected", lambda: Objective("grpo", clip_low=-1))
    raises("options: expected one of", lambda: Objective("grpo", beta=1))


def check_the_first_format_still_reads():
    with open(f"{sys.path[1]}/../fixtures/objective-v1.txt") as file:
        objective = Objective.parse(file.read())
    leaf = torch.randn(B, T, V, requires_grad=True)
    inputs = inputs_near(leaf)
    compare(
        logits_loss(leaf, TOKENS, objective, temperature=TEMPERATURE, **inputs).loss,
        eager_loss(leaf, inputs),
        leaf,
    )


def run_case(case, batch):
    variables = [batch[name].clone().requires_grad_() for name in ("logprobs", "entropy")]
    others = {name: values for name, values in batch.items() if name not in ("logprobs", "entropy")}
    try:
        objective = (
            Objective.parse(case["text"]) if "text" in case else Objective(case["name"], **case["settings"])
        )
        loss, metrics, *_ = policy_loss(variables[0], objective, entropy=variables[1], **others)
    except CoppiceError as error:
        return error.code
    gradients = [(each + 0.0).tolist() for each in torch.autograd.grad(loss, variables)]
    return {
        "loss": loss.item() + 0.0,
        "gradients": gradients,
        "metrics": {k: v + 0.0 for k, v in metrics.items()},
    }


failures = []
for check in [value for name, value in globals().items() if name.startswith("check_")]:
    try:
        check()
    except Exception:
        failures.append(traceback.format_exc())
request = json.load(sys.stdin)
batches = [{name: torch.tensor(values) for name, values in batch.items()} for batch in request["batches"]]
json.dump(
    {"failures": failures, "results": [run_case(each, batches[each["batch"]]) for each in request["cases"]]},
    sys.stdout,
)
