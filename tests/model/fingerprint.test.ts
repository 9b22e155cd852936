import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openCheckpoint } from '../../lib/model/checkpoint.js';
import { copyOf, fixture, patchJson } from './support.js';

const fingerprintOf = async (folder: string) => (await openCheckpoint(folder)).fingerprint();

function flipLastBit(path: string): void {
  const bytes = readFileSync(path);
  bytes[bytes.length - 1] ^= 1;
  writeFileSync(path, bytes);
}

test('the location, other files and unused generation settings do not count', async () => {
  const folder = copyOf('llama');
  writeFileSync(join(folder, 'README.md'), 'A model card');
  patchJson(join(folder, 'generation_config.json'), { top_k: 5 });
  expect(await fingerprintOf(folder)).toBe(await fingerprintOf(fixture('llama')));
});

test.each<[string, (path: string) => void]>([
  ['model-00001-of-00002.safetensors', flipLastBit],
  ['model-00002-of-00002.safetensors', flipLastBit],
  ['config.json', (path) => patchJson(path, { rope_theta: 5001 })],
  ['generation_config.json', (path) => patchJson(path, { eos_token_id: 296 })],
  ['tokenizer.json', (path) => patchJson(path, { post_processor: null })],
  ['tokenizer_config.json', (path) => patchJson(path, { chat_template: '{{ messages }}' })],
  ['chat_template.jinja', (path) => appendFileSync(path, '{{ messages }}')],
])('a change to %s counts', async (file, change) => {
  const folder = copyOf('llama');
  change(join(folder, file));
  expect(await fingerprintOf(folder)).not.toBe(await fingerprintOf(fixture('llama')));
});
