// Results that are saved as JSON, from which a later run takes each peer's fastest settings.
import { accessSync, constants, readFileSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import {
  type Candidate,
  label,
  type Measurement,
  type Named,
  summarize,
  type Timing,
} from '../lib/bench/harness.js';
import { messageOf } from '../lib/core/errors.js';
import * as s from '../lib/core/schema.js';
import { MACHINE, measure, model, print, refuse, rounds, threads } from './script.js';

export const RESULT_FIELDS = {
  model,
  rounds: rounds(3),
  threads,
  json: s.option(s.boolean, 'print JSON instead of tables'),
  save: s.option(s.string, 'write the JSON there too', { argument: 'file' }),
};

export const PEER_FIELDS = {
  filter: s.option(s.string, 'only the peers whose name and settings match', { argument: 'regex' }),
  bestOf: s.option(s.string, 'each peer only in its fastest settings, in a trial with --save', {
    argument: 'file',
  }),
};

type Options = s.OutputOf<typeof RESULT_FIELDS>;
/** Only Coppice's runs have an `engine`. */
type SavedRun = Timing & { generatedTokens?: number; engine?: object };

export interface SavedResults extends Pick<Options, 'model' | 'rounds' | 'threads'> {
  machine: string;
  results: { name: string; about?: string; measurements: Measurement<SavedRun>[] }[];
}

export function readResults(path: string): SavedResults {
  const saved = JSON.parse(readFileSync(path, 'utf8'));
  return Array.isArray(saved?.results) ? saved : refuse(`${path}: expected a file that --save wrote`);
}

/** Seconds a token: where samples stop by themselves, a run that drew fewer is no faster for that. */
export const pace = (run: SavedRun) => run.seconds / (run.generatedTokens ?? 1);

/** Leaves out the systems for which `trial` knows a faster one of the same name. */
export function keepFastest<T extends Named>(systems: T[], trial: Measurement<SavedRun>[] = []): T[] {
  const usualPace = ({ runs }: Measurement<SavedRun>) => summarize(runs.map(pace)).median;
  const fastestFirst = trial.toSorted((a, b) => usualPace(a) - usualPace(b)).map(label);
  const rank = (system: T) => fastestFirst.indexOf(label(system)) + 1 || Infinity;
  return systems.filter(
    (system) => !systems.some((other) => other.name === system.name && rank(other) < rank(system)),
  );
}

export function choosePeers<T extends Named>(
  peers: T[],
  result: string,
  { filter = '', bestOf }: s.OutputOf<typeof PEER_FIELDS>,
): T[] {
  const trial = bestOf ? readResults(bestOf).results.find(({ name }) => name === result) : undefined;
  const matching = peers.filter((peer) => new RegExp(filter).test(label(peer)));
  return keepFastest(matching, trial?.measurements);
}

/** Gives a function that measures, and then prints and saves. A peer that fails drops out, and the exit code is 1. */
export function createRecorder({ model, threads, rounds, json, save }: Options, about: object) {
  if (save) accessSync(dirname(save), constants.W_OK);
  const saved = { machine: MACHINE, model, threads, rounds, ...about, results: [] as object[] };
  if (json) process.on('exit', () => console.log(JSON.stringify(saved, null, 2)));
  else print(`${model}, ${threads} threads, ${rounds} rounds`);

  return async <Run extends Timing>(
    result: Omit<SavedResults['results'][number], 'measurements'>,
    candidates: Candidate<Run>[],
    tables: (measurements: Measurement<Run>[]) => string[],
  ) => {
    const failures: string[] = [];
    const measurements = await measure(candidates, rounds, (candidate, error) => {
      failures.push(`${label(candidate)} FAILED: ${messageOf(error)}`);
      console.error(`  ${failures.at(-1)}`);
      process.exitCode = 1;
    });
    saved.results.push({ ...result, measurements, failures });
    if (save) writeFileSync(save, `${JSON.stringify(saved, null, 2)}\n`);
    if (!json) console.log(`\n${[...tables(measurements), ...failures].join('\n\n')}`);
  };
}
