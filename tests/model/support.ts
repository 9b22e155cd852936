import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import type { ErrorCode } from '../../lib/errors.js';

export const FAMILIES = ['gpt2', 'llama', 'qwen2', 'qwen3'] as const;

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
