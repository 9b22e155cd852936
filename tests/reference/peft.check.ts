// Adapters that PEFT saved, against PEFT.
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { open } from '../engine/support.js';
import { expectClose } from '../expect.js';
import { fixture, temporaryFolder } from '../model/support.js';
import { requirePython, runPython } from './python.js';

const SCRIPT = fileURLToPath(new URL('peft_adapters.py', import.meta.url));
const all = { target_modules: 'all-linear', r: 5, lora_alpha: 16 };
const patterns = {
  rank_pattern: { k_proj: 2, 'layers.1.mlp.up_proj': 7 },
  alpha_pattern: { '.*0.self_attn.v_proj': 3 },
};
const CASES = [
  { model: 'HuggingFaceTB/SmolLM2-135M-Instruct', dtype: 'float32', config: { ...all, r: 16 } },
  { model: fixture('gpt2'), dtype: 'float16', config: { ...all, fan_in_fan_out: true } },
  { model: fixture('llama'), dtype: 'bfloat16', config: { ...all, ...patterns, use_rslora: true } },
  { model: fixture('gemma3_text'), dtype: 'float32', config: all },
  { model: fixture('qwen2'), dtype: 'float32', config: { lora_alpha: 32 } },
  {
    model: fixture('qwen3'),
    dtype: 'float32',
    config: { ...all, target_modules: ['o_proj', 'gate_proj'], layers_to_transform: [1] },
  },
];

test('logprobs are within 1e-3 of PEFT', async (context) => {
  const tokens = Array.from({ length: 37 }, (_, i) => 20 + ((i * 31) % 230));
  const requests = CASES.map((each) => ({ ...each, tokens, out: temporaryFolder() }));
  const expected = await runPython<number[][]>(requirePython(context), [SCRIPT], requests);
  for (const [i, { model, out }] of requests.entries()) {
    const engine = await open(model);
    await engine.loadAdapter('a', out);
    const score = async (adapter?: string) =>
      (await engine.score({ prompt: tokens.slice(0, 1), completions: [tokens.slice(1)], adapter }))[0]
        .logprobs;
    const gap = (logprobs: Float32Array) =>
      Math.max(...logprobs.map((logprob, t) => Math.abs(logprob - expected[i][t])));
    const adapted = await score('a');
    console.log(`${engine.model.family}: largest difference ${gap(adapted).toExponential(1)}`);
    expectClose(adapted, expected[i], 1e-3);
    expect(gap(await score())).toBeGreaterThan(0.02);
  }
});
