"""Tiny tokenizers in the style of each family, and the texts and chats they are tested on."""

# mypy: untyped-calls-exclude=transformers

from pathlib import Path
from typing import Any

from oracle import Json
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

CORPUS = """
The user asks a question and the assistant gives the answer. What is the sum of two and three? The
answer is five. A coppice is one stump with many shoots: the stump is cut in the winter and the shoots
grow in the spring. Then the system counts the shoots, and the tool tells the user that there are ten.
"""

TEXTS = [
    "",
    "What is the sum of two and three?",
    "  two spaces,\ttabs\r\nand  12345 lines .\n\n",
    "naïve cafe\u0301 木立 🌳",
    "<|endoftext|>the answer<|im_end|><think>is<|turn|>",
]

QUESTION = {"role": "user", "content": "What is 2 + 3?"}
TOOL = {
    "type": "function",
    "function": {
        "name": "add",
        "description": 'Adds <a> & "b", naïvely',
        "parameters": {
            "properties": {"a": {"minimum": 1e-7, "step": 0.00002, "default": 0.5}},
            "required": [],
        },
    },
}
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": [3, None, True]}}}
CHATS: list[Json] = [
    {"messages": [QUESTION]},
    {"messages": [QUESTION], "templateArgs": {"enable_thinking": False}},
    {
        "messages": [
            {"role": "system", "content": " Be brief. "},
            QUESTION,
            {"role": "assistant", "content": "<think>two and three</think>five"},
            {"role": "user", "content": "And 木?"},
        ]
    },
    {
        "messages": [QUESTION, {"role": "assistant", "content": "five", "reasoning": "count"}],
        "addGenerationPrompt": False,
    },
    {
        "messages": [
            QUESTION,
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "5"},
        ],
        "tools": [TOOL],
    },
]


def template(name: str) -> str:
    return (Path(__file__).parent / "templates" / f"{name}.jinja").read_text()


def train(merged_size: int, special_tokens: list[str]) -> Tokenizer:
    """256 bytes, merges up to `merged_size`, then the special tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=merged_size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_special_tokens(special_tokens)
    return tokenizer


def gpt2() -> Any:
    """301 ids. 300 is <|endoftext|>."""
    return PreTrainedTokenizerFast(tokenizer_object=train(300, ["<|endoftext|>"]), eos_token="<|endoftext|>")


def llama() -> Any:
    """299 ids, special from 295. Both the tokenizer and the template add a BOS."""
    tokenizer = train(295, ["<|begin|>", "<|end|>", "<|header|>", "<|turn|>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|begin|> $A", special_tokens=[("<|begin|>", 295)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|begin|>",
        eos_token="<|turn|>",
        chat_template=template("headers"),
    )


def qwen(chat_template: str | dict[str, str]) -> Any:
    """295 ids, special from 290. The last two are added tokens that are not special."""
    tokenizer = train(290, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=chat_template
    )


def gemma() -> Any:
    """Converted SentencePiece: special from 0 to 5, then a token for each byte, then letters and merges."""
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "a"), ("▁", "s"), ("e", "r"), ("i", "s")]
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abcdefghijklmnopqrstuvwxyz"]
    pieces += ["".join(pair) for pair in merges]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(special)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 2)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<bos>", eos_token="<eos>", chat_template=template("turns")
    )
