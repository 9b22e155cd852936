// Random weights in a folder that the peers' converters read too: npx jiti bench/random-model.ts --help
import { copyFile, cp, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Command } from 'commander';
import { parseShape } from '../lib/bench/shapes.js';
import { withRandomModel } from '../lib/bench/workloads/random-model.js';
import * as parse from '../lib/cli/parsers.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';

const { shape, tokenizer, deviation, out } = new Command('random-model')
  .option('--shape <name>', 'as in `coppice bench`', '0.5B')
  .option('--tokenizer <id>', 'a model with no larger a vocabulary', 'HuggingFaceTB/SmolLM2-135M-Instruct')
  // Samplers that sort are slower on a flat distribution than on a real model's, which would flatter Coppice.
  .option('--deviation <size>', 'of the logits', parse.integer(1), 10)
  .requiredOption('--out <folder>', 'a new one')
  .parse()
  .opts<{ shape: string; tokenizer: string; deviation: number; out: string }>();

const source = (await openCheckpoint(tokenizer)).folder;
const keep = (folder: string) => cp(folder, out, { recursive: true, force: false, errorOnExist: true });
await withRandomModel(parseShape(shape), 'bf16', keep, deviation);
for (const name of ['tokenizer.json', 'tokenizer_config.json'])
  await copyFile(join(source, name), join(out, name));
const config = JSON.parse(await readFile(join(out, 'config.json'), 'utf8'));
await writeFile(join(out, 'config.json'), JSON.stringify({ ...config, architectures: ['LlamaForCausalLM'] }));
