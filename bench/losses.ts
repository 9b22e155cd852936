// The fused losses beside torch, on Linux: npx jiti bench/losses.ts --help
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { headLoss, logitsLoss, objectives, sample } from 'coppice';
import { column, measurementTable, ratioColumn, timed } from '../lib/bench/harness.js';
import { evenOffsets, normals } from '../lib/bench/inputs.js';
import { cpuInfo } from '../lib/kernels/device.js';
import { choices, measure, parseFlags, print, python, rounds, shrink, temporaryFolder } from './script.js';
import { startPython } from './systems/child.js';

const MODES = ['eager', 'compiled'] as const;
const options = parseFlags({ rounds: rounds(9), shrink, python, torch: choices('its modes', MODES, MODES) });

const SEQUENCE_LENGTH = 64;
const TOKENS = SEQUENCE_LENGTH * Math.ceil(16 / options.shrink);
const [VOCAB, WIDTH] = [49_152, 576];
const ENTROPY_COEFFICIENT = 0.01;
/** Gradients are compared at every element with an index divisible by this. */
const PROBE = 1009;

/** `grownBytes` is the rise in resident memory during the call. */
type Outcome = { seconds: number; grownBytes: number; loss: number; probes: number[][] };

const matrix = (rows: number, cols: number, deviation: number, seed: number) => ({
  data: normals(rows * cols, deviation, seed),
  rows,
  cols,
});
const hidden = matrix(TOKENS, WIDTH, 1, 1);
const weight = matrix(VOCAB, WIDTH, 2 / Math.sqrt(WIDTH), 2);
const logits = matrix(TOKENS, VOCAB, 2, 3);
const scratch = structuredClone(logits);
const { tokens, logprobs } = sample(logits, { seed: 0 });
const batch = {
  offsets: evenOffsets(TOKENS, SEQUENCE_LENGTH),
  advantages: normals(TOKENS, 1, 5),
  oldLogprobs: normals(TOKENS, 0.2, 4).map((drift, i) => logprobs[i] + drift),
};
const objective = objectives.grpo({ entropyCoefficient: ENTROPY_COEFFICIENT });

const statusBytes = (field: string) =>
  1024 * Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync('/proc/self/status', 'utf8'))?.[1]);

async function ours(compute: () => [loss: number, ...gradients: (Float32Array | null)[]]): Promise<Outcome> {
  scratch.data.set(logits.data);
  writeFileSync('/proc/self/clear_refs', '5'); // resets the peak
  const before = statusBytes('VmRSS');
  const { seconds, result } = await timed(compute);
  const grownBytes = statusBytes('VmHWM') - before;
  const [loss, ...gradients] = result;
  const probes = gradients.map((all) =>
    Array.from({ length: Math.ceil((all?.length ?? 0) / PROBE) }, (_, i) => all?.[i * PROBE] ?? NaN),
  );
  return { seconds, grownBytes, loss, probes };
}

function verify(name: string, { loss, probes }: Outcome, expected: Outcome): void {
  const errors = expected.probes.map((wanted, which) => {
    const largest = Math.max(...wanted.map(Math.abs));
    return Math.max(...wanted.map((value, i) => Math.abs(value - probes[which][i]))) / largest;
  });
  const error = Math.max(Math.abs(loss / expected.loss - 1), ...errors);
  assert(error < 1e-3, `${name} differs from Coppice by ${error}`);
}

const folder = temporaryFolder();
for (const [name, { data }] of Object.entries({ logits, hidden, weight }))
  writeFileSync(join(folder, name), data);
const lists = { tokens: [...tokens], advantages: [...batch.advantages], oldLogprobs: [...batch.oldLogprobs] };
const sizes = { entropyCoefficient: ENTROPY_COEFFICIENT, vocabSize: VOCAB, width: WIDTH };
writeFileSync(join(folder, 'batch.json'), JSON.stringify({ ...lists, ...sizes }));
// Huge pages are opt-in, and take much off the cost of torch's large temporaries.
const torches = Object.entries({ '': {}, ', huge pages': { THP_MEM_ALLOC_ENABLE: '1' } }).map(
  ([setting, env]) => ({
    setting,
    child: startPython(options.python, 'torch_loss_child.py', [folder, cpuInfo().threads], env),
  }),
);

async function compare(from: string, outputBytes: number, systems: Record<string, () => Promise<Outcome>>) {
  for (const { setting, child } of torches) {
    for (const mode of options.torch)
      systems[`torch ${mode}${setting}`] = () =>
        child.ask({ from, compiled: mode === 'compiled', probe: PROBE });
  }
  const extraMiB = new Map<string, number>();
  let expected: Outcome | undefined;
  const candidates = Object.entries(systems).map(([name, run]) => ({
    name,
    async warmUp() {
      const first = await run(); // torch compiles here
      expected ??= first;
      verify(name, first, expected);
      const { grownBytes } = name.startsWith('torch') ? await run() : first;
      extraMiB.set(name, (grownBytes - (name.endsWith('in place') ? 0 : outputBytes)) / 2 ** 20);
    },
    run: () => sleep(250).then(run), // the pause lets the last system's threads stop spinning
  }));
  const measurements = await measure(candidates, options.rounds);
  return measurementTable(`From ${from}`, measurements, {
    ms: column((run) => 1000 * run.seconds),
    'time / first': ratioColumn(measurements[0]),
    'MiB beyond inputs and outputs': ({ name }) => `${extraMiB.get(name)?.toFixed(0)}`,
  });
}

const fromLogits = (inPlace: boolean) => () =>
  ours(() => {
    const { loss, gradLogits } = logitsLoss(scratch, tokens, batch, objective, { inPlace });
    return [loss, gradLogits];
  });
const fromHidden = () =>
  ours(() => {
    const { loss, gradHidden, gradWeight } = headLoss(hidden, weight, tokens, batch, objective);
    return [loss, gradHidden, gradWeight];
  });
print(
  await compare('logits', logits.data.byteLength, {
    'logitsLoss, in place': fromLogits(true),
    logitsLoss: fromLogits(false),
  }),
  await compare('hidden', hidden.data.byteLength + weight.data.byteLength, { headLoss: fromHidden }),
);
await Promise.all(torches.map(({ child }) => child.close()));
