import * as check from '../check.js';
import { type ColumnMap, ROLES } from '../data/input/columns.js';
import { type Task, toTask } from '../data/input/task.js';
import type { Environment } from '../envs/define.js';
import { openScorer, type RewardOptions } from '../envs/scorer.js';
import { CoppiceError, invalid } from '../errors.js';
import type { Policy, SamplingOptions } from '../policy.js';
import { type AdvantageName, type AdvantageOptions, DEFAULT_ADVANTAGE, estimatorOf } from './advantage.js';
import { DEFAULT_CONCURRENCY, DEFAULT_MAX_FAILURES, type Group, type Plan, runTasks } from './run-tasks.js';
import { randomSeed } from './seed.js';
import { group } from './strategies.js';
import type { Strategy } from './strategy.js';

export interface RolloutOptions<Row extends object> {
  policy: Policy;
  /** Input rows, read as there is room for them. Their columns are found by the usual names. */
  tasks: Iterable<Row> | AsyncIterable<Row>;
  /** A built-in's name, a module's path, or an environment to run on this thread. Without one, no rewards. */
  env?: string | Environment<Row>;
  /** Default: one sample of each task. */
  strategy?: Strategy<Row>;
  /** One of the `advantages` that need only a task's own episodes. Default 'grpo'. */
  advantage?: AdvantageName;
  advantageOptions?: AdvantageOptions;
  /** Each task samples with a seed derived from `seed`, its id and `step`. */
  sampling?: SamplingOptions;
  /** The training step, so that a task gets fresh samples each time it comes round. Default 0. */
  step?: number;
  /** Send a text prompt as a user message. Default false: raw text, as `Policy` takes it. */
  chat?: boolean;
  /** Columns to use in place of the usual ones. */
  map?: ColumnMap;
  /** Episodes being generated or scored at once. Default 256. */
  concurrency?: number;
  /** This many groups in a row without one good episode throw TOO_MANY_FAILURES. Default 100. */
  maxFailures?: number;
  rewards?: RewardOptions;
  /** Stops the reading of tasks. Groups in flight still come, their unfinished episodes marked 'abort'. */
  signal?: AbortSignal;
}

const OPTIONS = [
  'policy',
  'tasks',
  'env',
  'strategy',
  'advantage',
  'advantageOptions',
  'sampling',
  'step',
  'chat',
  'map',
  'concurrency',
  'maxFailures',
  'rewards',
  'signal',
] as const;
const SAMPLING_OPTIONS = [
  'maxTokens',
  'temperature',
  'topK',
  'topP',
  'minP',
  'seed',
  'stop',
  'stopTokens',
  'ignoreEos',
] as const;

/** Yields the episodes of each task as soon as all of them have been generated and scored. */
export async function* rollout<Row extends object>(options: RolloutOptions<Row>): AsyncGenerator<Group<Row>> {
  const plan = planOf(options);
  const { tasks, env, map = {}, rewards } = options;
  if (
    !(Symbol.iterator in Object(tasks) || Symbol.asyncIterator in Object(tasks)) ||
    typeof tasks === 'string'
  ) {
    throw invalid('tasks', 'an iterable or an async iterable of rows', tasks);
  }
  for (const [role, name] of Object.entries(check.options('map', map, ROLES)))
    check.string(`map.${role}`, name);

  const scorer =
    env === undefined ? undefined : await openScorer(env as string | Environment<unknown>, rewards);
  try {
    yield* runTasks(parse(tasks, map), { ...plan, scorer });
  } finally {
    await scorer?.close();
  }
}

function planOf<Row extends object>(options: RolloutOptions<Row>): Omit<Plan<Row>, 'scorer'> {
  const {
    policy,
    strategy = group({ n: 1 }),
    advantage = DEFAULT_ADVANTAGE,
    advantageOptions = {},
    sampling = {},
    signal,
  } = check.options('options', options, OPTIONS);
  if (typeof policy?.generate !== 'function') throw invalid('policy', 'an object with generate()', policy);
  if (typeof strategy !== 'function')
    throw invalid('strategy', 'a function, like strategies.group({ n })', strategy);
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid('signal', 'an AbortSignal', signal);

  // The policy checks the values.
  const { seed = randomSeed() } = check.options('sampling', sampling, SAMPLING_OPTIONS);
  if (typeof seed !== 'bigint' && !Number.isSafeInteger(seed)) throw invalid('seed', 'an integer', seed);

  return {
    policy,
    strategy,
    estimator: estimatorOf(advantage, advantageOptions, options.env !== undefined),
    sampling: { ...sampling, seed },
    step: check.integer('step', options.step ?? 0, 0),
    chat: check.boolean('chat', options.chat ?? false),
    concurrency: check.integer('concurrency', options.concurrency ?? DEFAULT_CONCURRENCY, 1),
    maxFailures: check.integer('maxFailures', options.maxFailures ?? DEFAULT_MAX_FAILURES, 1),
    signal,
  };
}

async function* parse<Row extends object>(
  rows: Iterable<Row> | AsyncIterable<Row>,
  map: ColumnMap,
): AsyncGenerator<Task<Row>> {
  const indexOfId = new Map<string, number>();
  for await (const row of rows) {
    const index = indexOfId.size;
    const refuse = (problem: string) => new CoppiceError('INVALID_INPUT', `tasks[${index}]: ${problem}`);
    let task: Task<Row>;
    try {
      task = toTask(row, index, map);
    } catch (error) {
      throw error instanceof CoppiceError ? refuse(error.message) : error;
    }
    const first = indexOfId.get(task.id);
    if (first !== undefined) throw refuse(`the id '${task.id}' is already used by tasks[${first}]`);
    indexOfId.set(task.id, index);
    yield task;
  }
}
