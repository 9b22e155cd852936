"""Writes tests/fixtures/models: a tiny random checkpoint per family, with what transformers makes of it.

Sizes are not multiples of any vector width, and between them the checkpoints cover each way of
storing weights, RoPE settings, EOS ids and chat templates. Name families to write only those.
"""

# mypy: untyped-calls-exclude=transformers

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fixture_tokenizers as tokenizers
import oracle
import torch
from oracle import Json
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

ROOT = Path(__file__).parents[1] / "fixtures" / "models"
SHARED = {"num_hidden_layers": 2, "max_position_embeddings": 512}
SEQUENCE_LENGTHS = (7, 70, 211)
GREEDY_LENGTH = 24
GREEDY_MARGIN = 0.02  # between the best two logits, so that rounding cannot change a choice


@dataclass(frozen=True)
class Fixture:
    family: str
    dtype: torch.dtype
    config: Json
    tokenizer: Any
    generation_config: Json | None = None
    max_shard_size: str = "1GB"
    legacy_files: bool = False  # rope_theta and rope_scaling; the template inside tokenizer_config.json


FIXTURES = [
    Fixture(
        "gpt2",
        torch.float32,
        dict(vocab_size=301, n_embd=30, n_head=3, bos_token_id=300, eos_token_id=300),
        tokenizers.gpt2(),
    ),
    Fixture(
        "llama",
        torch.bfloat16,
        dict(
            vocab_size=299,
            hidden_size=42,
            intermediate_size=75,
            num_attention_heads=6,
            num_key_value_heads=2,
            head_dim=24,
            attention_bias=True,
            mlp_bias=True,
            rms_norm_eps=1e-5,
            bos_token_id=295,
            eos_token_id=[296, 298],
            rope_parameters=dict(
                rope_type="llama3",
                rope_theta=5000.0,
                factor=8.0,
                low_freq_factor=1.0,
                high_freq_factor=4.0,
                original_max_position_embeddings=64,
            ),
        ),
        tokenizers.llama(),
        generation_config=dict(eos_token_id=[296, 298]),
        max_shard_size="80KB",
        legacy_files=True,
    ),
    Fixture(
        "qwen2",
        torch.float16,
        dict(
            vocab_size=307,
            hidden_size=40,
            intermediate_size=54,
            num_attention_heads=4,
            num_key_value_heads=1,
            tie_word_embeddings=True,
            eos_token_id=290,
            rope_parameters=dict(rope_type="default", rope_theta=1e6),
        ),
        tokenizers.qwen(
            {"default": tokenizers.template("plain"), "tool_use": tokenizers.template("reasoning")}
        ),
        generation_config=dict(eos_token_id=[292, 290], do_sample=True, repetition_penalty=1.1, top_k=20),
        legacy_files=True,
    ),
    Fixture(
        "qwen3",
        torch.bfloat16,
        dict(
            vocab_size=311,
            hidden_size=50,
            intermediate_size=67,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=20,
            eos_token_id=292,
            rope_parameters=dict(rope_type="default", rope_theta=1e5),
        ),
        tokenizers.qwen(tokenizers.template("reasoning")),
        generation_config=dict(eos_token_id=[292, 290], do_sample=True, temperature=0.6, top_p=0.95),
    ),
    Fixture(
        "gemma3_text",
        torch.bfloat16,
        dict(
            vocab_size=303,
            hidden_size=45,
            intermediate_size=59,
            num_hidden_layers=3,
            num_attention_heads=3,
            num_key_value_heads=1,
            head_dim=22,
            query_pre_attn_scalar=13,
            sliding_window=19,
            layer_types=["sliding_attention", "full_attention", "sliding_attention"],
            rope_parameters=dict(
                sliding_attention=dict(rope_type="default", rope_theta=700.0),
                full_attention=dict(rope_type="linear", rope_theta=3e4, factor=3.0),
            ),
        ),
        tokenizers.gemma(),
        generation_config=dict(eos_token_id=[1, 5]),
    ),
]


@torch.no_grad()
def randomize(model: Any) -> None:
    """Far from the usual initialisation, under which a wrong bias, norm or position barely shows."""
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            parameter.normal_(0, 0.3)
        elif parameter.ndim == 1:
            parameter.uniform_(0.6, 1.5)
            # Gemma adds 1. Its post-norms stay large, or the scaled embedding would predict its own token.
            if model.config.model_type == "gemma3_text" and ".post_" not in name:
                parameter -= 1
        elif ".layers." in name or ".h." in name:
            parameter.normal_(0, 1.3 * model.config.hidden_size**-0.5)
        else:
            parameter.normal_(0, 2 * model.config.hidden_size**-0.5)


def use_legacy_rope_spelling(path: Path) -> None:
    config = json.loads(path.read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def write_checkpoint(fixture: Fixture, folder: Path) -> None:
    config = AutoConfig.for_model(fixture.family, **(SHARED | fixture.config))
    model = AutoModelForCausalLM.from_config(config)
    randomize(model)
    model.to(fixture.dtype).save_pretrained(folder, max_shard_size=fixture.max_shard_size)
    fixture.tokenizer.save_pretrained(folder, save_jinja_files=not fixture.legacy_files)
    if fixture.legacy_files:
        use_legacy_rope_spelling(folder / "config.json")
    (folder / "generation_config.json").unlink()
    if fixture.generation_config:
        (folder / "generation_config.json").write_text(json.dumps(fixture.generation_config, indent=2) + "\n")


def random_tokens(model: Any, count: int) -> list[int]:
    return torch.randint(model.config.vocab_size, (count,)).tolist()


@torch.inference_mode()
def greedy(model: Any) -> Json:
    """A greedy continuation that has no near tie and does not just repeat itself."""
    for _ in range(200):
        prompt = random_tokens(model, 9)
        tokens: list[int] = []
        while len(tokens) < GREEDY_LENGTH:
            logits, ids = model(torch.tensor([prompt + tokens])).logits[0, -1].topk(2)
            if logits[0] - logits[1] < GREEDY_MARGIN:
                break
            tokens.append(int(ids[0]))
        if len(tokens) == GREEDY_LENGTH and len(set(tokens)) >= GREEDY_LENGTH // 3:
            return {"prompt": prompt, "tokens": tokens}
    raise RuntimeError(f"no prompt gives {model.config.model_type} a clear and varied continuation")


def rope_frequencies(model: Any) -> Any:
    """One list, or one for each type of layer."""
    rotary = getattr(model.base_model, "rotary_emb", None)
    if hasattr(rotary, "layer_types"):
        return {kind: getattr(rotary, f"{kind}_inv_freq").tolist() for kind in model.config.layer_types}
    return rotary.inv_freq.tolist() if rotary else None


def write_expectations(folder: Path) -> None:
    """From the files as written, so that the weights are the rounded ones."""
    model = oracle.load_model(str(folder))
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    sequences = [oracle.score(model, random_tokens(model, length)) for length in SEQUENCE_LENGTHS]
    expected = {
        "sequences": [{key: [round(x, 6) for x in row] for key, row in each.items()} for each in sequences],
        "greedy": greedy(model),
        "ropeFrequencies": rope_frequencies(model),
        "encodings": [oracle.encode(tokenizer, text) for text in tokenizers.TEXTS],
        "chats": [oracle.chat(tokenizer, case) for case in tokenizers.CHATS if tokenizer.chat_template],
    }
    (folder / "expected.json").write_text(json.dumps(expected, allow_nan=False) + "\n")


def main() -> None:
    for seed, fixture in enumerate(FIXTURES):
        if sys.argv[1:] and fixture.family not in sys.argv[1:]:
            continue
        folder = ROOT / fixture.family
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(seed)
        write_checkpoint(fixture, folder)
        write_expectations(folder)


if __name__ == "__main__":
    main()
