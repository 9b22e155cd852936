import { readFile, realpath } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import * as check from '../../../core/check.js';
import { CoppiceError, invalid, messageOf } from '../../../core/errors.js';
import { defineBuiltIn } from '../../built-in.js';
import type { Description, Environment, GroupEnvironment, Reward, RewardInput } from '../../define.js';
import { changedDependencies, fingerprintsOf } from '../../runtime/modules.js';
import { checkCommand } from '../../sandbox/sandbox.js';
import { sampleOf } from './arguments.js';
import { RewardProcess } from './process.js';

export interface PythonOptions {
  /** The reward file. */
  path: string;
  /** Default: `compute_score`, else the list `reward_funcs`, else the public functions with a known signature. */
  function?: string | readonly string[];
  /** The interpreter. Default: $COPPICE_PYTHON, else python3. */
  python?: string;
  /** Further keyword arguments for each function, like verl's `reward_kwargs`. */
  kwargs?: Readonly<Record<string, unknown>>;
  /** Factors by function name. Default: the file's `reward_weights`, else 1. */
  weights?: Readonly<Record<string, number>>;
  /** Default 60,000. */
  timeoutMs?: number;
}

interface Scored {
  name: string;
  score: number | null;
  /** The other numbers in a dict that a verl function returned. */
  extras: Record<string, number | null>;
}

interface Loaded {
  weights: Record<string, number>;
  imports: string[];
  /** One of its functions is TRL's. */
  seesGroups: boolean;
}

/** A reward file written for verl or TRL. It is the user's own code, and runs without a sandbox. */
export const python = defineBuiltIn({
  name: 'python',
  version: 2,
  options: ['path', 'function', 'python', 'kwargs', 'weights', 'timeoutMs'],
  create(options: PythonOptions): Environment<unknown> & GroupEnvironment<unknown> {
    const file = new RewardFile(options);
    return {
      weights: file.weights,
      timeoutMs: options.timeoutMs,
      setUp: () => file.setUp(),
      describe: () => file.describe(),
      async reward(input) {
        const [reward] = await file.rewards([input], input.signal);
        if (reward instanceof Error) throw reward;
        return reward;
      },
      // The host takes an error in the list for that of one episode.
      rewardGroup: ({ episodes, signal }) => file.rewards(episodes, signal) as Promise<Reward[]>,
      tearDown: () => file.close(),
    };
  },
  files: ({ path }) => [path],
  operational: ['python', 'timeoutMs'],
});

class RewardFile {
  /** Grows as parts appear, since only a result tells what a dict holds. */
  readonly weights: Record<string, number> = Object.create(null);
  private readonly path: string;
  private readonly functions: readonly string[] | null;
  private process: RewardProcess | undefined;
  private source: string | undefined;
  private description: Description | undefined;
  private previous: Promise<unknown> = Promise.resolve();

  constructor(private readonly options: PythonOptions) {
    const { path, function: chosen, python, kwargs = {}, weights = {} } = options;
    if (typeof path !== 'string' || path === '') throw invalid('path', 'the path of a Python file', path);
    this.path = resolve(path);
    this.functions = chosen === undefined ? null : [chosen].flat();
    if (this.functions?.length === 0 || this.functions?.some((name) => typeof name !== 'string')) {
      throw invalid('function', 'a name or a list of names', chosen);
    }
    if (python !== undefined) checkCommand('python', python);
    for (const [name, value] of Object.entries({ kwargs, weights })) {
      check.options(name, value, Object.keys(value ?? {}));
    }
    Object.assign(this.weights, weights);
  }

  async setUp(): Promise<void> {
    await this.inTurn(() => this.started());
  }

  describe(): Description {
    return this.description ?? {};
  }

  rewards(
    episodes: readonly RewardInput<unknown>[],
    signal: AbortSignal,
  ): Promise<(Reward | CoppiceError)[]> {
    return this.inTurn(async () => {
      const process = await this.started(signal);
      const results = await process
        .request<(Scored | { error: string })[][]>({ samples: episodes.map(sampleOf) }, signal)
        .catch((cause) => Promise.reject(this.failure(cause)));
      return results.map((ofSample) => {
        const failed = ofSample.find((result) => 'error' in result);
        return failed ? this.failure(failed.error) : this.toReward(ofSample as Scored[]);
      });
    });
  }

  close(): void {
    this.process?.end();
  }

  private inTurn<Result>(action: () => Promise<Result>): Promise<Result> {
    const result = this.previous.then(action);
    this.previous = result.catch(() => {});
    return result;
  }

  /** Imports the file: at first, and again after a crash or a hang. */
  private async started(signal?: AbortSignal): Promise<RewardProcess> {
    if (this.process?.hasEnded === false) return this.process;
    const { path, functions, options } = this;
    try {
      const source = await readFile(path, 'latin1');
      this.source ??= source;
      if (source !== this.source) throw new Error('the file has changed since it was first imported');
      this.process = new RewardProcess(options.python ?? (process.env.COPPICE_PYTHON || 'python3'));
      const request = { path, functions, kwargs: options.kwargs ?? {} };
      const { weights, imports, seesGroups } = await this.process.request<Loaded>(request, signal);
      const dependencies = await fingerprintsOf(imports, dirname(await realpath(path)));
      this.description ??= {
        dependencies,
        readsTranscript: true,
        scoresBy: seesGroups ? 'rewardGroup' : 'reward',
      };
      const [changed] = changedDependencies(this.description.dependencies ?? {}, dependencies);
      if (changed) throw new Error(`${changed} has changed since it was first imported`);
      check.options('weights', options.weights ?? {}, Object.keys(weights));
      Object.assign(this.weights, weights, options.weights);
      return this.process;
    } catch (cause) {
      this.close();
      throw this.failure(cause);
    }
  }

  private toReward(results: Scored[]): Reward {
    if (results.every(({ score }) => score === null)) return null;
    const [first] = results;
    const isPlain = results.length === 1 && Object.keys(first.extras).length === 0;
    if (isPlain && this.weights[first.name] === 1) return first.score;
    const parts = results.map(({ name, score }): [string, number | null] => [name, score]);
    for (const { name, extras } of results) {
      for (const [key, value] of Object.entries(extras)) {
        const part = results.length > 1 || key === name ? `${name}.${key}` : key;
        this.weights[part] = 0;
        parts.push([part, value]);
      }
    }
    return Object.fromEntries(parts);
  }

  private failure(cause: unknown): CoppiceError {
    if (cause instanceof CoppiceError) return cause;
    return new CoppiceError('INVALID_ENVIRONMENT', `${this.path}: ${messageOf(cause)}`, { cause });
  }
}
