// The C library as its users get it: from C, and through `pip install ./python`.
import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { type Objective, objectives, policyLoss, sample } from '../../lib/index.js';
import { objectiveText } from '../../lib/kernels/loss/batch.js';
import { ROOT } from '../cli/coppice.js';
import { temporaryFolder } from '../model/support.js';
import { type Batch, makeBatch } from '../objectives/batch.js';
import { batchFor, presetOf } from '../objectives/compare.js';
import { requirePython, runPython } from '../reference/python.js';
import { combinations, FAMILY, GROUPS, presetWith, type Settings } from './built-in-presets.js';

/** The one that `.ci/run cuda` leaves behind spares pip a build. */
const BUILT = join(ROOT, 'build-cuda/libcoppice.so');
const COPPICE_LIBRARY = process.env.COPPICE_LIBRARY ?? (existsSync(BUILT) ? BUILT : '');

const run = async (program: string, ...args: string[]) =>
  (await promisify(execFile)(program, args, { cwd: ROOT, env: { ...process.env, COPPICE_LIBRARY } })).stdout;

const snakeCase = (name: string) => name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
const forPython = (record: object, convert: (value: never) => unknown) =>
  Object.fromEntries(
    Object.entries(record).map(([name, value]) => [snakeCase(name), convert(value as never)]),
  );

interface Case {
  source: { text: string } | { name: string; settings: Settings };
  objective(): Objective;
  batch: Batch;
}

/** Every preset through the compiled format, and every choice of the built-in ones, alone and all at once. */
function cases(): Case[] {
  const all: Case[] = Object.keys(objectives).flatMap((name) =>
    (['token', 'sequence'] as const).map((kind) => {
      const batch = batchFor(name, kind);
      if (kind === 'sequence') {
        batch.weights = batch.rewards?.map((reward) => 1.5 + reward);
        batch.pairs = Int32Array.of(4, 9, 4, 2, 11, 4);
      }
      return { source: { text: objectiveText(presetOf(name)) }, objective: () => presetOf(name), batch };
    }),
  );
  const batch = makeBatch('sequence');
  const numbers: Record<string, number> = {
    '>=1': 37,
    '>=0': 0.13,
    '>1': 1.7,
    '<0': -0.03,
    '=0': 0,
    '>0': 0.07,
  };
  const ways = GROUPS.map(combinations);
  const mixed = Array.from({ length: 29 }, (_, i) => ways.flatMap((group) => group[i % group.length]));
  for (const name of FAMILY) {
    for (const choices of [...ways.flat(), ...mixed]) {
      const settings: Settings = name === 'drGrpo' && choices[0][0] !== 'aggregate' ? { maxLength: 11 } : {};
      for (const [option, choice] of choices) if (choice) settings[option] = numbers[choice] ?? choice;
      all.push({ source: { name, settings }, objective: () => presetWith(name, settings), batch });
    }
  }
  return all;
}

function expected({ objective, batch }: Case): object | string {
  try {
    const { loss, gradLogprobs, gradEntropy, metrics } = policyLoss(batch, objective());
    const gradients = [gradLogprobs, gradEntropy].map((values) => Array.from(values, (value) => value + 0));
    return {
      loss: Math.fround(loss) + 0,
      gradients,
      metrics: forPython(metrics, (value: number) => value + 0),
    };
  } catch (error) {
    return (error as { code: string }).code;
  }
}

async function expectExampleRuns(library: string): Promise<void> {
  const header = readFileSync(join(ROOT, 'native/capi/coppice.h'), 'utf8');
  const declared = [...header.matchAll(/^\w.* (coppice_\w+)\(/gm)].map(([, name]) => name);
  const exported = await run('nm', '--dynamic', '--defined-only', '--just-symbols', library);
  expect(exported.trim().split('\n').sort()).toEqual(declared.sort());

  const folder = dirname(library);
  await run('ln', '-s', library, `${library}.1`); // the name that programs look for
  const flags = ['-std=c99', '-Wall', '-Wextra', '-pedantic', '-Werror', '-Inative/capi'];
  await run('cc', ...flags, 'examples/grpo.c', library, `-Wl,-rpath,${folder}`, '-o', join(folder, 'grpo'));
  const logits = { data: Float32Array.of(2, 1, 0, 0, 3, 1, 1, 1, 1, 0, 1, 2), rows: 4, cols: 3 };
  const { tokens, logprobs } = sample(logits, { topP: 0.9, seed: 7 });
  const lines = [1, 1, -0.5, -0.5].map(
    (advantage, i) =>
      `token ${tokens[i]}, gradient ${((advantage / 4) * Math.expm1(logprobs[i])).toFixed(4)}`,
  );
  const output = (await run(join(folder, 'grpo'))).split('\n');
  expect(output.slice(0, 5)).toEqual([...lines, 'loss -0.25']);
  expect(output).toContain('ratio 1');
}

test('installed by pip, the library agrees with the addon and with eager torch', async (context) => {
  const python = requirePython(context);
  const target = temporaryFolder();
  await run(python, '-m', 'pip', 'install', '--quiet', '--no-compile', '--target', target, './python');
  await expectExampleRuns(join(target, 'coppice_rl/libcoppice.so'));

  const all = cases();
  const batches = [...new Set(all.map(({ batch }) => batch))];
  const { results, failures } = await runPython<{ results: unknown[]; failures: string[] }>(
    python,
    [join(ROOT, 'tests/capi/torch_checks.py'), target],
    {
      batches: batches.map((batch) => forPython(batch, (values: Float32Array) => [...values])),
      cases: all.map(({ source, batch }) => ({ ...source, batch: batches.indexOf(batch) })),
    },
  );
  expect(failures).toEqual([]);
  const wanted = all.map(expected);
  expect(wanted.filter((each) => typeof each === 'object').length).toBeGreaterThan(0.85 * all.length);
  for (const [i, { source }] of all.entries()) expect(results[i], JSON.stringify(source)).toEqual(wanted[i]);
});
