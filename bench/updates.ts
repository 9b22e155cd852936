// An update beside loading the model: npx jiti bench/updates.ts [MODEL]
import assert from 'node:assert/strict';
import { Engine } from 'coppice';
import { openCheckpoint } from '../lib/model/checkpoint.js';
import { readFloats, readHeaders, weightFiles } from '../lib/model/safetensors.js';
import { describeMachine, formatSummary, formatTable, interleave, timed } from './measure.js';

const ROUNDS = 9;
const { folder } = await openCheckpoint(process.argv[2] ?? 'HuggingFaceTB/SmolLM2-135M-Instruct');
const floats = new Map<string, Float32Array>();
for (const [name, tensor] of await readHeaders(folder, await weightFiles(folder)))
  floats.set(name, await readFloats(tensor));

const engine = await Engine.load(folder);
const probe = async (each: Engine) =>
  (await each.score({ prompt: [1, 2, 3], completions: [[4, 5, 6]] }))[0].logprobs;
const expected = await probe(engine);

/** Widening is exact, so every form of the same weights must give the same bits. */
function updating(...update: Parameters<Engine['updateWeights']>) {
  return async () => {
    const { seconds } = await timed(() => engine.updateWeights(...update));
    assert.deepEqual(await probe(engine), expected);
    return seconds;
  };
}

const results = await interleave(
  {
    'Engine.load': async () => {
      const { seconds, result } = await timed(() => Engine.load(folder));
      await result.close();
      return seconds;
    },
    'update from the folder': updating(folder),
    'update from float32 tensors': updating(floats),
    'the same, rounded to bf16': updating(floats, { dtype: 'bf16' }),
  },
  ROUNDS,
);
await engine.close();
const rows = results.map(({ name, seconds, ratio }) => [
  name,
  formatSummary(seconds, 1000, 0),
  formatSummary(ratio),
]);
console.log(`${describeMachine()}\n\n${formatTable(['', 'ms', 'Time over loading'], rows)}`);
