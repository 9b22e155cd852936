// Random weights in a folder that the peers' converters read too: npx jiti bench/random-model.ts --help
import { copyFile, cp, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parseShape } from '../lib/bench/shapes.js';
import { withRandomModel } from '../lib/bench/workloads/random-model.js';
import * as s from '../lib/core/schema.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { count, DEFAULT_MODEL, parseFlags, path } from './script.js';

const { shape, tokenizer, deviation, out } = parseFlags({
  shape: s.option(s.string, 'as in `coppice bench`', { default: '0.5B' }),
  tokenizer: s.option(s.string, 'a model with no larger a vocabulary', { default: DEFAULT_MODEL }),
  // Samplers that sort are slower on a flat distribution than on a real model's, which would flatter Coppice.
  deviation: count('of the logits', 10),
  out: path('a new folder'),
});

const source = (await openCheckpoint(tokenizer)).folder;
const keep = (folder: string) => cp(folder, out, { recursive: true, force: false, errorOnExist: true });
await withRandomModel(parseShape(shape), 'bf16', keep, deviation);
for (const name of ['tokenizer.json', 'tokenizer_config.json'])
  await copyFile(join(source, name), join(out, name));
const config = JSON.parse(await readFile(join(out, 'config.json'), 'utf8'));
await writeFile(join(out, 'config.json'), JSON.stringify({ ...config, architectures: ['LlamaForCausalLM'] }));
