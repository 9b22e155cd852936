"""`rollout_func` inside real trainers."""

import io
import multiprocessing
import os
import re
from contextlib import redirect_stdout
from unittest.mock import patch

import peft
import torch
import trl_grpo
from coppice_rl import CoppiceError
from coppice_rl.trl import rollout_func
from datasets import Dataset
from support import MODELS, Case, gap, load, nudge, scratch, server
from trl import GRPOConfig, GRPOTrainer

PROMPTS = Dataset.from_dict({"prompt": ["one", "two and", "three or so", "4", "five!", "the sixth"]})
SETTINGS = {
    "max_steps": 3,
    "learning_rate": 1e-2,
    "per_device_train_batch_size": 4,
    "per_device_eval_batch_size": 12,
    "num_generations": 2,
    "max_completion_length": 5,
    "temperature": 0.8,
    "top_p": 0.9,
    "use_cpu": True,
    "bf16": False,
    "activation_checkpointing": False,
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
}


def parity(completion_ids, **_):
    return [float(sum(ids) % 7) for ids in completion_ids]


class Recorder:
    """A rollout function that keeps its rows, and their gap to the trainer's weights at that moment."""

    def __init__(self):
        self.rollout, self.rows, self.gaps = rollout_func(server()), [], []

    def __call__(self, prompts, trainer):
        rows = self.rollout(prompts, trainer)
        assert rows["prompt_ids"] == trainer._tokenize_prompts(prompts)[0]
        self.rows.append(rows["completion_ids"])
        self.gaps += [
            gap(trainer.model, *row, trainer.temperature) for row in zip(*rows.values(), strict=True)
        ]
        return rows

    def is_in_step(self):
        return bool(self.gaps) and all(value < 1e-3 for value in self.gaps)


def make_trainer(peft_config=None, **settings):
    config = GRPOConfig(**{"output_dir": scratch()} | SETTINGS | settings)
    data = {"train_dataset": PROMPTS, "eval_dataset": PROMPTS}
    return GRPOTrainer(
        load("qwen2"), parity, config, **data, peft_config=peft_config, rollout_func=Recorder()
    )


def version():
    return server().model().version


def train_as_rank(rank, store, results):
    ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    os.environ.update({name: str(value) for name, value in ranks.items()})
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    torch.distributed.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=2)
    # One group, half of it in each process.
    trainer = make_trainer(num_generations=4, per_device_train_batch_size=2)
    trainer.train()
    trainer.model.double()
    try:
        trainer.rollout_func(["a"], trainer)
    except CoppiceError as error:
        results.put((trainer.rollout_func.is_in_step(), trainer.rollout_func.rows[0], error.code))


class TrlTest(Case):
    def test_1_two_processes(self):
        """It runs first, since a process cannot fork once autograd has started its threads."""
        before, fork = version(), multiprocessing.get_context("fork")
        store, results = scratch() / "store", fork.Queue()
        for rank in range(2):
            process = fork.Process(target=train_as_rank, args=(rank, store, results))
            process.start()
            self.addCleanup(process.kill)
        in_step, rows, codes = zip(results.get(timeout=60), results.get(timeout=60), strict=True)
        self.assertEqual((in_step, codes), ((True, True), ("INVALID_MODEL", "INVALID_MODEL")))
        self.assertNotEqual(*rows)
        self.assertEqual(version(), before + 3)

    def test_one_sync_for_each_change_and_an_exact_resume(self):
        before = version()
        settings = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 2}
        unbroken = make_trainer(**settings)
        unbroken.train()
        self.assertTrue(unbroken.rollout_func.is_in_step())
        self.assertEqual(version(), before + 4)

        resumed = make_trainer()
        resumed.evaluate()
        resumed.train(resume_from_checkpoint=f"{unbroken.args.output_dir}/checkpoint-2")
        self.assertTrue(resumed.rollout_func.is_in_step())
        self.assertEqual(resumed.rollout_func.rows[-1], unbroken.rollout_func.rows[-2])

    def test_changes_without_a_step(self):
        trainer = make_trainer()
        recorder, prompts = trainer.rollout_func, ["a", "a", "a", "b", "a"]
        recorder(prompts, trainer)
        recorder(prompts, trainer)
        self.assertEqual(len({tuple(ids) for rows in recorder.rows for ids in rows}), 10)
        trainer.model.load_state_dict(nudge(load("qwen2")).state_dict())
        recorder(prompts, trainer)
        server().update_weights(MODELS / "qwen2")
        recorder(prompts, trainer)
        self.assertTrue(recorder.is_in_step())

    def test_lora(self):
        trainer = make_trainer(peft.LoraConfig(r=3, target_modules="all-linear"), beta=0.1)
        trainer.train()
        self.assertTrue(trainer.rollout_func.is_in_step())

    def test_sampling_follows_the_trainer(self):
        kwargs = {"min_new_tokens": 2, "eos_token_id": 9, "top_k": 11, "do_sample": True}
        trainer, client = (
            make_trainer(generation_kwargs=kwargs, min_p=0.1, repetition_penalty=1.2),
            server(),
        )
        with patch.object(client, "generate", wraps=client.generate) as generate:
            trainer.rollout_func([[{"role": "user", "content": "hi"}]] * 3, trainer)
        sent = {
            name: value
            for name, value in generate.call_args.kwargs.items()
            if name not in ("prompts", "seed")
        }
        filters = {"temperature": 0.8, "top_k": 11, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.2}
        ending = {"max_tokens": 5, "min_tokens": 2, "stop_tokens": [9], "ignore_eos": True}
        self.assertEqual(sent, {"n": [3], **filters, **ending})
        self.assertTrue(trainer.rollout_func.is_in_step())

    def test_refusals(self):
        trainer, client = make_trainer(), server()
        for owner, name, value, pattern in [
            (trainer.args, "use_vllm", True, "use_vllm"),
            (trainer.args, "generation_kwargs", {"num_beams": 2}, "num_beams"),
            (trainer.args, "generation_kwargs", {"temperature": 0.5}, "temperature"),
            (trainer.args, "generation_kwargs", {"do_sample": False}, "do_sample"),
            (trainer, "temperature", 0, "temperature"),
            (trainer, "tools", [len], "tools"),
            (trainer, "is_fsdp_enabled", True, "FSDP"),
        ]:
            with patch.object(owner, name, value), self.refused("INVALID_ARGUMENT", pattern):
                trainer.rollout_func(["a"], trainer)
        with self.refused("CONTEXT_LENGTH"):
            trainer.rollout_func(["<|im_end|>" * 512], trainer)

        def overtaken(generate=client.generate, **request):
            client.update_weights(MODELS / "qwen2")
            return generate(**request)

        with patch.object(client, "generate", overtaken), self.refused("ABORTED", "another client"):
            trainer.rollout_func(["a"], trainer)

    def test_the_example(self):
        with redirect_stdout(io.StringIO()) as output:
            trl_grpo.main(["--model", str(MODELS / "qwen3"), "--steps", "4", "--learning-rate", "1e-2"])
        self.assertEqual(len(re.findall(r"^step .* gap", output.getvalue(), re.MULTILINE)), 4)
        self.assertLess(float(output.getvalue().split("largest logprob gap:")[1]), 1e-3)
