"""Every kind of source, judged by the server's logprobs afterwards."""

import copy

import peft
import torch
from coppice_rl import Client
from support import KEY, MODELS, SCRATCH, Case, gap, load, nudge, scratch, server, uploader

PROMPT, TOKENS = [5, 17, 99, 3, 250], [8, 201, 44, 7, 130, 61, 12]


def logprobs(client, **options):
    return client.score(PROMPT, [TOKENS], **options)[0].logprobs


def with_lora(model, **options):
    config = {"r": 3, "lora_alpha": 2, "target_modules": "all-linear", "init_lora_weights": False}
    return peft.get_peft_model(model, peft.LoraConfig(**config | options))


class WeightsTest(Case):
    def setUp(self):
        torch.manual_seed(0)
        self.client = uploader()

    def assert_follows(self, model, source=None):
        client = self.client
        self.assertGreater(gap(model, PROMPT, TOKENS, logprobs(client)), 1e-2)
        before = client.model().version
        self.assertEqual(client.update_weights(model if source is None else source), before + 1)
        self.assertLess(gap(model, PROMPT, TOKENS, logprobs(client)), 1e-4)

    def test_modules_and_state_dicts_with_a_tied_head(self):
        model = load("qwen2")
        self.assert_follows(nudge(model))
        self.assert_follows(nudge(model), model.state_dict())

    def test_wrappers(self):
        model = load("qwen2")
        self.assert_follows(nudge(model), torch.nn.DataParallel(torch.compile(model, backend="eager")))
        model.model.layers[1] = torch.compile(model.model.layers[1], backend="eager")
        with torch.compiler.set_stance("force_eager"):
            self.assert_follows(nudge(model), torch.nn.DataParallel(model).state_dict())

    def test_sharded_folders_and_files(self):
        model, sharded, whole = load("qwen2"), scratch(), scratch()
        nudge(model).save_pretrained(sharded, max_shard_size="40KB")
        self.assertGreater(len(list(sharded.glob("*.safetensors"))), 1)
        self.assert_follows(model, str(sharded))
        nudge(model).save_pretrained(whole)
        self.assert_follows(model, whole / "model.safetensors")

    def test_rounds_only_when_asked(self):
        model = nudge(load("qwen2"))
        self.client.update_weights(model, dtype="bf16", in_flight="wait")
        rounded = logprobs(self.client)
        self.assertGreater(gap(model, PROMPT, TOKENS, rounded), 1e-3)
        state = model.state_dict()
        self.client.update_weights({name: t.bfloat16() if t.ndim == 2 else t for name, t in state.items()})
        self.assertEqual(logprobs(self.client), rounded)

    def test_partial(self):
        model = load("qwen2")
        self.client.update_weights(model)
        norm = {"model.norm.weight": nudge(model.model.norm).weight}
        with self.refused("INVALID_MODEL", "missing"):
            self.client.update_weights(norm)
        self.client.update_weights(norm, partial=True)
        self.assertLess(gap(model, PROMPT, TOKENS, logprobs(self.client)), 1e-4)

    def test_a_shared_folder_does_what_an_upload_does_and_is_left_clean(self):
        results = []
        for client in (self.client, server()):
            client.update_weights(MODELS / "qwen2")
            torch.manual_seed(0)
            client.update_weights(
                {"model.embed_tokens.weight": torch.randn(307, 40)}, partial=True, dtype="bf16"
            )
            results.append(logprobs(client))
            with self.refused("INVALID_MODEL"):
                client.update_weights({"a": torch.ones(1)})
        self.assertEqual(*results)
        self.assertEqual(list(SCRATCH.glob("*.safetensors")), [])
        with self.refused("IO_ERROR", "absent"):
            Client(self.client.url, api_key=KEY, weights_root=SCRATCH / "absent").update_weights(
                MODELS / "qwen2"
            )

    def test_lora_is_merged_without_changing_the_model(self):
        model = with_lora(load("qwen2"), modules_to_save=["norm"], use_rslora=True)
        nudge(model)
        before = copy.deepcopy(model.state_dict())
        with torch.autocast("cpu"):
            self.client.update_weights(model)
        self.assertLess(gap(model, PROMPT, TOKENS, logprobs(self.client)), 1e-4)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
        with model.disable_adapter():
            self.assert_follows(model)
        model.merge_adapter()
        self.assert_follows(model)

    def test_lora_on_half_precision_is_merged_in_float32(self):
        model = with_lora(load("qwen2", "bfloat16"))
        self.assert_follows(copy.deepcopy(model).float(), model)

    def test_lora_that_unties_the_head(self):
        self.assert_follows(with_lora(load("qwen2"), target_modules=["embed_tokens"]))

    def test_adapters(self):
        self.client.update_weights(MODELS / "qwen2")
        for _ in range(2):
            model, folder = with_lora(load("qwen2")), scratch()
            model.save_pretrained(folder)
            self.client.load_adapter("tuned", folder)
            [sample] = self.client.generate(PROMPT, max_tokens=5, adapter="tuned")
            self.assertLess(gap(model, PROMPT, sample.tokens, sample.logprobs), 1e-4)
            self.assertLess(gap(model, PROMPT, TOKENS, logprobs(self.client, adapter="tuned")), 1e-4)
        self.assertEqual(self.client.adapters(), ["tuned"])
        self.client.unload_adapter("tuned")
        self.assertEqual(self.client.adapters(), [])

    def test_bad_sources_leave_the_old_version(self):
        truncated = scratch() / "model.safetensors"
        truncated.write_bytes((MODELS / "qwen2/model.safetensors").read_bytes()[:-1])
        prompt_tuning = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
        before = self.client.model().version
        for source, code, pattern in [
            (7, "INVALID_ARGUMENT", "source"),
            ({"a": [1.0]}, "INVALID_ARGUMENT", "torch tensor"),
            (scratch(), "MODEL_NOT_FOUND", "model.safetensors"),
            (truncated, "INVALID_MODEL", "ends before tensor"),
            (MODELS / "qwen2/config.json", "INVALID_MODEL", "not a safetensors"),
            (load("qwen2").state_dict() | {"model.norm.weight": torch.ones(3)}, "INVALID_MODEL", "shape"),
            (load("qwen2").double(), "INVALID_MODEL", "float64"),
            (load("qwen2").to("meta"), "INVALID_MODEL", "offloaded"),
            (with_lora(load("qwen2")).state_dict(), "INVALID_MODEL", "pass the model"),
            (with_lora(load("qwen2"), use_dora=True), "INVALID_MODEL", "DoRA"),
            (peft.get_peft_model(load("qwen2"), peft.IA3Config()), "INVALID_MODEL", "only LoRA"),
            (peft.get_peft_model(load("qwen2"), prompt_tuning), "INVALID_MODEL", "only LoRA"),
        ]:
            with self.subTest(pattern), self.refused(code, pattern):
                self.client.update_weights(source)
        self.assertEqual(self.client.model().version, before)
