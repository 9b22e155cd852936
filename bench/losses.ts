// The fused losses beside torch, on Linux: COPPICE_PYTHON=python3 npx jiti bench/losses.ts
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { normals } from '../lib/bench/random.js';
import { headLoss, logitsLoss, objectives, sample } from '../lib/index.js';
import { cpuInfo } from '../lib/kernels/cpu.js';
import { describeMachine, formatSummary, formatTable, interleave } from './measure.js';
import { startChild } from './systems/child.js';

const TOKENS = 1024;
const SEQUENCES = 16;
const VOCAB = 49_152;
const WIDTH = 576;
const ENTROPY_COEFFICIENT = 0.01;
const ROUNDS = 9;
/** Gradients are compared at every element with an index divisible by this. */
const PROBE = 1009;

interface Outcome {
  seconds: number;
  /** The rise in resident memory during the call. */
  grownBytes: number;
  loss: number;
  probes: number[][];
}

const hidden = { data: normals(TOKENS * WIDTH, 1, 1), rows: TOKENS, cols: WIDTH };
const weight = { data: normals(VOCAB * WIDTH, 2 / Math.sqrt(WIDTH), 2), rows: VOCAB, cols: WIDTH };
const logits = { data: normals(TOKENS * VOCAB, 2, 3), rows: TOKENS, cols: VOCAB };
const scratch = { ...logits, data: logits.data.slice() };
const { tokens, logprobs } = sample(logits, { seed: 0 });
const drift = normals(TOKENS, 0.2, 4);
const batch = {
  offsets: new Int32Array(SEQUENCES + 1).map((_, i) => (i * TOKENS) / SEQUENCES),
  advantages: normals(TOKENS, 1, 5),
  oldLogprobs: logprobs.map((logprob, i) => logprob + drift[i]),
};
const objective = objectives.grpo({ entropyCoefficient: ENTROPY_COEFFICIENT });
const { instructionSet, threads } = cpuInfo();

function statusBytes(field: string): number {
  return (
    Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync('/proc/self/status', 'utf8'))?.[1]) * 1024
  );
}

function ours<Result extends { loss: number }>(
  run: () => Result,
  gradientsOf: (result: Result) => (Float32Array | null)[],
): Outcome {
  writeFileSync('/proc/self/clear_refs', '5'); // resets the peak
  const before = statusBytes('VmRSS');
  const start = performance.now();
  const result = run();
  const seconds = (performance.now() - start) / 1000;
  const grownBytes = statusBytes('VmHWM') - before;
  const probes = gradientsOf(result).map((gradient) =>
    gradient ? Array.from({ length: Math.ceil(gradient.length / PROBE) }, (_, i) => gradient[i * PROBE]) : [],
  );
  return { seconds, grownBytes, loss: result.loss, probes };
}

function verify(name: string, { loss, probes }: Outcome, expected: Outcome): void {
  const errors = expected.probes.map((wanted, which) => {
    const largest = Math.max(...wanted.map(Math.abs));
    return Math.max(...wanted.map((value, i) => Math.abs(value - probes[which][i]))) / largest;
  });
  const error = Math.max(Math.abs(loss / expected.loss - 1), ...errors);
  if (!(error < 1e-3)) throw new Error(`${name} differs from Coppice by ${error}`);
}

async function race(
  title: string,
  outputBytes: number,
  contenders: Record<string, () => Outcome | Promise<Outcome>>,
): Promise<string> {
  const runs = Object.entries(contenders);
  const grown = new Map<string, number>();
  let expected: Outcome | undefined;
  for (const [name, run] of runs) {
    const first = await run(); // torch compiles here
    expected ??= first;
    verify(name, first, expected);
    grown.set(name, name.startsWith('torch') ? (await run()).grownBytes : first.grownBytes);
  }
  // The pause lets the last contender's threads stop spinning.
  const timers = runs.map(([name, run]) => [name, async () => (await sleep(250).then(run)).seconds]);
  const rows = (await interleave(Object.fromEntries(timers), ROUNDS)).map(({ name, seconds, ratio }) => [
    name,
    formatSummary(seconds, 1000, 0),
    formatSummary(ratio),
    (((grown.get(name) ?? Number.NaN) - (name.endsWith('in place') ? 0 : outputBytes)) / 2 ** 20).toFixed(0),
  ]);
  return formatTable([title, 'ms', 'time / first', 'MiB beyond inputs and outputs'], rows);
}

const folder = mkdtempSync(join(tmpdir(), 'coppice-bench-'));
for (const [name, { data }] of Object.entries({ logits, hidden, weight }))
  writeFileSync(join(folder, name), data);
const description = {
  tokens: [...tokens],
  advantages: [...batch.advantages],
  oldLogprobs: [...batch.oldLogprobs],
  entropyCoefficient: ENTROPY_COEFFICIENT,
  vocabSize: VOCAB,
  width: WIDTH,
};
writeFileSync(join(folder, 'batch.json'), JSON.stringify(description));
const script = fileURLToPath(new URL('systems/torch_loss_child.py', import.meta.url));
const startTorch = (env: NodeJS.ProcessEnv) =>
  startChild(process.env.COPPICE_PYTHON ?? 'python3', [script, folder, `${threads}`], env);
// Huge pages are opt-in, and take much off the cost of torch's large temporaries.
const torches = { '': startTorch({}), ', huge pages': startTorch({ THP_MEM_ALLOC_ENABLE: '1' }) };
const peers = (from: string) =>
  Object.fromEntries(
    Object.entries(torches).flatMap(([setting, torch]) => [
      [`torch eager${setting}`, () => torch.ask<Outcome>({ from, compiled: false, probe: PROBE })],
      [`torch.compile${setting}`, () => torch.ask<Outcome>({ from, compiled: true, probe: PROBE })],
    ]),
  );
const fromLogits = (inPlace: boolean) => (): Outcome => {
  scratch.data.set(logits.data);
  return ours(
    () => logitsLoss(scratch, tokens, batch, objective, { inPlace }),
    ({ gradLogits }) => [gradLogits],
  );
};

try {
  console.log(
    `${describeMachine()}\n${instructionSet}, ${threads} threads; median (range) of ${ROUNDS} rounds\n`,
  );
  console.log(
    await race('from logits', logits.data.byteLength, {
      'logitsLoss, in place': fromLogits(true),
      logitsLoss: fromLogits(false),
      ...peers('logits'),
    }),
    '\n',
  );
  console.log(
    await race('from hidden states', hidden.data.byteLength + weight.data.byteLength, {
      headLoss: () =>
        ours(
          () => headLoss(hidden, weight, tokens, batch, objective),
          ({ gradHidden, gradWeight }) => [gradHidden, gradWeight],
        ),
      ...peers('hidden'),
    }),
  );
} finally {
  await Promise.all(Object.values(torches).map((torch) => torch.close()));
  rmSync(folder, { recursive: true });
}
