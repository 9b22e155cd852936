// An update beside loading the model: npx jiti bench/updates.ts [MODEL]
import assert from 'node:assert/strict';
import { Engine } from 'coppice';
import { column, measurementTable, ratioColumn, timed } from '../lib/bench/harness.js';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { readFloats, readHeaders, weightFiles } from '../lib/model/safetensors.js';
import { DEFAULT_MODEL, measure, parseFlags, print, rounds } from './script.js';

const options = parseFlags({ rounds: rounds(9) }, '[model]');
const { folder } = await openCheckpoint(options.args[0] ?? DEFAULT_MODEL);
const floats = new Map<string, Float32Array>();
for (const [name, tensor] of await readHeaders(folder, await weightFiles(folder)))
  floats.set(name, await readFloats(tensor));

const engine = await Engine.load(folder);
const probe = async (each: Engine) =>
  (await each.score({ prompt: [1, 2, 3], completions: [[4, 5, 6]] }))[0].logprobs;
const expected = await probe(engine);

async function load() {
  const { seconds, result } = await timed(() => Engine.load(folder));
  await result.close();
  return { seconds };
}

/** Widening is exact, so every form of the same weights must give the same bits. */
async function update(...source: Parameters<Engine['updateWeights']>) {
  const { seconds } = await timed(() => engine.updateWeights(...source));
  assert.deepEqual(await probe(engine), expected);
  return { seconds };
}

const candidates = [
  { name: 'Engine.load', run: load },
  { name: 'update from the folder', run: () => update(folder) },
  { name: 'update from float32 tensors', run: () => update(floats) },
  { name: 'the same, rounded to bf16', run: () => update(floats, { dtype: 'bf16' }) },
];
const measurements = await measure(candidates, options.rounds);
await engine.close();
const columns = {
  ms: column((run) => 1000 * run.seconds),
  'Time over loading': ratioColumn(measurements[0]),
};
print(measurementTable('', measurements, columns));
