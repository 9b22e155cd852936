import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import type { ErrorCode } from '../../lib/core/errors.js';

export const FAMILIES = ['gpt2', 'llama', 'qwen2', 'qwen3', 'gemma3_text'] as const;

export const fixture = (family: string) =>
  fileURLToPath(new URL(`../fixtures/models/${family}`, import.meta.url));

export const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), 'utf8'));

/** Removed when the test ends. */
export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'coppice-model-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** A copy of a fixture, with these changes to its config. */
export function copyOf(family: string, config?: object): string {
  const folder = temporaryFolder();
  cpSync(fixture(family), folder, { recursive: true });
  if (config) patchJson(join(folder, 'config.json'), config);
  return folder;
}

/** A field set to undefined is removed. */
export function patchJson(path: string, changes: object): void {
  writeFileSync(path, JSON.stringify({ ...readJson(path), ...changes }));
}

/** A small vocabulary, saved as Llama 2's was: a normalizer puts '▁' before each piece between special tokens. */
export function withLlama2Tokenizer(folder: string, config: object): string {
  const special = ['<unk>', '<s>', '</s>'];
  const bytes = Array.from({ length: 256 }, (_, i) => `<0x${i.toString(16).toUpperCase().padStart(2, '0')}>`);
  const pieces = [...special, ...bytes, '▁', 't', 'h', 'e', 'r', '▁t', 'he', '▁the'];
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
  const replace = (from: string, content: string) => ({
    type: 'Replace',
    pattern: { String: from },
    content,
  });
  const single = [{ SpecialToken: { id: '<s>', type_id: 0 } }, { Sequence: { id: 'A', type_id: 0 } }];
  const strip = { type: 'Strip', content: ' ', start: 1, stop: 0 };
  patchJson(join(folder, 'tokenizer.json'), {
    added_tokens: special.map((content, id) => ({ id, content, ...flags })),
    normalizer: { type: 'Sequence', normalizers: [{ type: 'Prepend', prepend: '▁' }, replace(' ', '▁')] },
    pre_tokenizer: null,
    post_processor: {
      type: 'TemplateProcessing',
      single,
      pair: [...single, { Sequence: { id: 'B', type_id: 1 } }],
      special_tokens: { '<s>': { id: '<s>', ids: [1], tokens: ['<s>'] } },
    },
    decoder: {
      type: 'Sequence',
      decoders: [replace('▁', ' '), { type: 'ByteFallback' }, { type: 'Fuse' }, strip],
    },
    model: {
      ...{ type: 'BPE', unk_token: '<unk>', fuse_unk: true, byte_fallback: true },
      vocab: Object.fromEntries(pieces.map((piece, id) => [piece, id])),
      merges: ['▁ t', 'h e', '▁t he'],
    },
  });
  const named = {
    tokenizer_class: 'LlamaTokenizer',
    unk_token: '<unk>',
    bos_token: '<s>',
    eos_token: '</s>',
  };
  patchJson(join(folder, 'tokenizer_config.json'), { ...named, ...config });
  return folder;
}

export type Tensors = Record<string, { dtype: string; shape: number[]; data: Buffer }>;

export function readTensors(path: string): Tensors {
  const file = readFileSync(path);
  const dataStart = 8 + Number(file.readBigUInt64LE());
  const { __metadata__, ...header } = JSON.parse(file.subarray(8, dataStart).toString());
  return Object.fromEntries(
    Object.keys(header).map((name) => {
      const { dtype, shape, data_offsets } = header[name];
      return [name, { dtype, shape, data: file.subarray(dataStart).subarray(...data_offsets) }];
    }),
  );
}

export function editTensors(
  folder: string,
  edit: (tensors: Tensors) => unknown,
  file = 'model.safetensors',
): void {
  const tensors = readTensors(join(folder, file));
  edit(tensors);
  let end = 0;
  const entries = Object.entries(tensors).map(([name, { dtype, shape, data }]) => {
    end += data.length;
    return [name, { dtype, shape, data_offsets: [end - data.length, end] }];
  });
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(header.length));
  writeFileSync(
    join(folder, file),
    Buffer.concat([length, header, ...Object.values(tensors).map((t) => t.data)]),
  );
}

/** Writes a PEFT LoRA folder, and returns it. */
export function saveAdapter(folder: string, tensors: Tensors, config = { r: 1, lora_alpha: 1 }): string {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'adapter_config.json'), JSON.stringify({ peft_type: 'LORA', ...config }));
  writeFileSync(join(folder, 'adapter_model.safetensors'), Buffer.from('\x02\0\0\0\0\0\0\0{}'));
  editTensors(folder, (saved) => Object.assign(saved, tensors), 'adapter_model.safetensors');
  return folder;
}

export async function expectRefusal(action: Promise<unknown>, code: ErrorCode, text: string): Promise<void> {
  await expect(action).rejects.toMatchObject({
    name: 'CoppiceError',
    code,
    message: expect.stringContaining(text),
  });
}
