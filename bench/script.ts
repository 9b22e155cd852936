// What every script here needs around the harness: flags, a temporary folder and the built command.
import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import { Command } from 'commander';
import {
  type Candidate,
  interleave,
  label,
  type Measurement,
  type Timing,
  timed,
} from '../lib/bench/harness.js';
import { cpuName } from '../lib/bench/machine.js';
import { addFlags } from '../lib/cli/flags.js';
import { packagePath } from '../lib/core/package.js';
import * as s from '../lib/core/schema.js';
import { requireManifest } from '../lib/data/run/manifest.js';
import { cpuInfo } from '../lib/kernels/device.js';
import { preciseDuration } from '../lib/text/format.js';

export const MAIN = packagePath('dist/cli/main.js');
export const MACHINE = `${cpuName()}, ${availableParallelism()} cores, ${cpuInfo().instructionSet}, Node ${process.version}`;
export const DEFAULT_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

export const count = (about: string, usual: number) => s.option(s.count, about, { default: usual });
export const path = (about: string) => s.described(s.string, about, { argument: 'path' });
export const rounds = (usual: number) => count('timed runs of each', usual);
export const model = s.option(s.string, 'hub id or folder', { default: DEFAULT_MODEL, argument: 'id' });
export const threads = count('for every system', cpuInfo().threads);
export const shrink = count('divide the sizes, for a quick trial', 1);
export const python = s.option(s.string, 'with the peers installed', {
  default: process.env.COPPICE_PYTHON ?? 'python3',
  argument: 'path',
});

/** Some of `all`, separated by commas, or 'none'. */
export function choices<const T extends string>(about: string, all: readonly T[], usual: readonly T[]) {
  const fromText = (text: string) => (text === 'none' ? [] : [...new Set(text.split(','))]);
  const how = { default: usual, shown: usual.join() || 'none', argument: 'list', fromText };
  return s.option(s.list(s.oneOf(all)), `${about}: ${all.join(', ')}`, how);
}

/** `args` are such as '<model>' or '[model]'. */
export function parseFlags<F extends s.Fields>(
  fields: F,
  ...args: string[]
): s.OutputOf<F> & { args: string[] } {
  const command = new Command(basename(process.argv[1])).exitOverride(({ exitCode }) =>
    process.exit(exitCode && 2),
  );
  for (const name of args) command.argument(name);
  addFlags(command, 'Flags', fields).parse();
  return { ...(command.opts() as s.OutputOf<F>), args: command.args };
}

export function refuse(problem: string): never {
  console.error(`error: ${problem}`);
  process.exit(2);
}

/** The harness's `interleave`, with a line of progress for each run. */
export function measure<Run extends Timing>(
  candidates: Candidate<Run>[],
  rounds: number,
  onFailure?: Parameters<typeof interleave>[2],
): Promise<Measurement<Run>[]> {
  const logged = candidates.map((candidate) => ({
    ...candidate,
    async run() {
      const run = await candidate.run();
      console.error(`  ${label(candidate)}: ${preciseDuration(run.seconds)}`);
      return run;
    },
  }));
  return interleave(logged, rounds, onFailure);
}

export function print(...paragraphs: string[]): void {
  console.log([`${MACHINE}. Median (range) of interleaved rounds.`, ...paragraphs].join('\n\n'));
}

/** It is removed when the process ends. */
export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'coppice-bench-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

type Flags = Record<string, string | number | true>;

const REPORT_PEAK =
  "data:text/javascript,process.on('exit',()=>console.error('peak',process.resourceUsage().maxRSS))";

/**
 * Runs a job of the built `coppice` into an empty `out`. `seconds` and `peakMiB` are of the whole process, and
 * `busySeconds` run from the first request to the last commit.
 */
export async function runJob(job: 'rollout' | 'score', out: string, flags: Flags) {
  rmSync(out, { recursive: true, force: true });
  const given = Object.entries(flags).map(([name, value]) =>
    value === true ? `--${name}` : `--${name}=${value}`,
  );
  const args = ['--import', REPORT_PEAK, MAIN, job, '--out', out, '--json', ...given];
  const { seconds, result } = await timed(() => promisify(execFile)(process.execPath, args));
  const peakMiB = Number([...result.stderr.matchAll(/^peak (\d+)$/gm)].at(-1)?.[1]) / 1024;
  const { seconds: busySeconds, ...tokens } = (await requireManifest(out)).work;
  return {
    seconds,
    busySeconds,
    peakMiB,
    ...tokens,
    summary: JSON.parse(result.stdout) as Record<string, number>,
  };
}

/** With the math reward, which every one of `samples` must get. */
export async function runRollout(out: string, flags: Flags, samples: number) {
  const { summary, ...run } = await runJob('rollout', out, { env: 'math', ...flags });
  if (summary.samples === samples && summary.errors + summary.unscored === 0) return run;
  throw new Error(`expected ${samples} samples with rewards: ${JSON.stringify(summary)}`);
}
