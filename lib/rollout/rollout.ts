import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import type { Policy, SamplingOptions } from '../core/policy.js';
import { randomSeed } from '../core/random.js';
import { type ColumnMap, ROLES } from '../data/columns.js';
import { plainShape } from '../data/tasks/prompt-shape.js';
import { type Task, type TaskRules, toTask } from '../data/tasks/task.js';
import { type EnvironmentSource, findEnvironments } from '../envs/runtime/find.js';
import { openEnvironments } from '../envs/runtime/open.js';
import type { RewardOptions } from '../envs/runtime/runner.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { type AdvantageName, type AdvantageOptions, DEFAULT_ADVANTAGE, estimatorOf } from './advantage.js';
import { checkEpisode } from './context.js';
import { Dialogue, type DialogueOptions, tokenizerOf } from './dialogue.js';
import type { Episode } from './episode.js';
import {
  type Batch,
  batchesOf,
  DEFAULT_CONCURRENCY,
  DEFAULT_MAX_FAILURES,
  type Group,
  type Plan,
  runBatches,
} from './run-tasks.js';
import { SAMPLING_OPTIONS } from './sampling.js';
import { group } from './strategies/index.js';
import { asBatched, type BatchStrategy, checkStrategy, type Strategy } from './strategy.js';

export interface RolloutOptions<Row extends object> {
  policy: Policy;
  /** Input rows, read as there is room for them. Their columns are found by the usual names. */
  tasks: Iterable<Row> | AsyncIterable<Row>;
  /** Groups of an aborted rollout, whose episodes are finished first. They keep their random streams. */
  resume?: Iterable<Group<Row>> | AsyncIterable<Group<Row>>;
  /** Names, paths and built-ins run in workers, your own objects on this thread. Without one, no rewards. */
  env?: EnvironmentSource<Row>;
  /** Default: one sample of each task. */
  strategy?: Strategy<Row> | BatchStrategy<Row>;
  /** One of the `advantages` that need only a task's own episodes. Default 'grpo'. */
  advantage?: AdvantageName;
  advantageOptions?: AdvantageOptions;
  /** Each task samples with a seed derived from `seed`, its id and `step`. `maxTokens` is for one turn. */
  sampling?: SamplingOptions;
  /** The training step, so that a task gets fresh samples each time it comes round. Default 0. */
  step?: number;
  /** Send a text prompt as a user message. Default: if the model has a chat template. */
  chat?: boolean;
  /** Further variables for the chat template, such as `enable_thinking`. */
  templateArgs?: Readonly<Record<string, unknown>>;
  /** For an environment's messages, and for the text of forks. Default: the policy's. */
  tokenizer?: Tokenizer;
  /** Overrides the environment's own. */
  maxTurns?: number;
  /** The most ids in a completion, those of the replies included. Default: as many as the context holds. */
  maxEpisodeTokens?: number;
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
  'resume',
  'env',
  'strategy',
  'advantage',
  'advantageOptions',
  'sampling',
  'step',
  'chat',
  'templateArgs',
  'tokenizer',
  'maxTurns',
  'maxEpisodeTokens',
  'map',
  'concurrency',
  'maxFailures',
  'rewards',
  'signal',
] as const;

/** Yields the episodes of each task as soon as all of them have been generated and scored. */
export async function* rollout<Row extends object>(options: RolloutOptions<Row>): AsyncGenerator<Group<Row>> {
  const { dialogue, ...plan } = planOf(options);
  const { tasks, resume = [], env, map = {}, rewards } = options;
  const strategy = checkStrategy(options.strategy ?? group({ n: 1 }));
  checkIterable('tasks', tasks, 'rows');
  checkIterable('resume', resume, 'groups');
  for (const [role, name] of Object.entries(check.options('map', map, ROLES)))
    check.string(`map.${role}`, name);

  const remote = options.policy as {
    loadTokenizer?(): Promise<Tokenizer | null>;
    hasChatTemplate?(): Promise<boolean>;
  };
  const tokenizer = dialogue.tokenizer ?? (await remote.loadTokenizer?.()) ?? undefined;
  const chat = dialogue.chat ?? tokenizer?.hasChatTemplate ?? (await remote.hasChatTemplate?.());
  const environments =
    env === undefined ? undefined : await openEnvironments(await findEnvironments(env), rewards);
  const rules = {
    map,
    shape: plainShape(map, dialogue.chat),
    needsPrompt: !environments?.interactive?.info.has.reset,
  };
  async function* batches(): AsyncGenerator<Batch<Row>> {
    for await (const unfinished of resume) yield* resumed(unfinished, rules, strategy);
    yield* batchesOf(parse(tasks, rules), strategy);
  }
  try {
    const groups = runBatches(batches(), {
      ...plan,
      dialogue: new Dialogue({ ...dialogue, tokenizer, chat }),
      environments,
    });
    for await (const { task, episodes } of groups) {
      yield { task: task.row, episodes };
    }
  } finally {
    await environments?.close();
  }
}

function planOf<Row extends object>(
  options: RolloutOptions<Row>,
): Omit<Plan, 'environments' | 'dialogue'> & { dialogue: DialogueOptions } {
  const {
    policy,
    advantage = DEFAULT_ADVANTAGE,
    advantageOptions = {},
    sampling = {},
    templateArgs,
    signal,
  } = check.options('options', options, OPTIONS);
  if (typeof policy?.generate !== 'function') throw invalid('policy', 'an object with generate()', policy);
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid('signal', 'an AbortSignal', signal);
  const { tokenizer = tokenizerOf(policy) } = options;
  if (tokenizer !== undefined && typeof tokenizer?.encodeAppended !== 'function') {
    throw invalid('tokenizer', "an engine's tokenizer", tokenizer);
  }

  const { seed = randomSeed() } = check.options('sampling', sampling, SAMPLING_OPTIONS);
  if (typeof seed !== 'bigint' && !Number.isSafeInteger(seed)) throw invalid('seed', 'an integer', seed);
  if (sampling.maxTokens !== undefined) check.integer('maxTokens', sampling.maxTokens, 0);
  const limit = (name: 'maxTurns' | 'maxEpisodeTokens') =>
    options[name] === undefined ? undefined : check.integer(name, options[name], 1);

  return {
    policy,
    dialogue: {
      tokenizer,
      templateArgs,
      chat: options.chat === undefined ? undefined : check.boolean('chat', options.chat),
    },
    estimator: estimatorOf(advantage, advantageOptions, options.env !== undefined),
    sampling: { ...sampling, seed },
    step: check.integer('step', options.step ?? 0, 0),
    maxTurns: limit('maxTurns'),
    maxEpisodeTokens: limit('maxEpisodeTokens'),
    concurrency: check.integer('concurrency', options.concurrency ?? DEFAULT_CONCURRENCY, 1),
    maxFailures: check.integer('maxFailures', options.maxFailures ?? DEFAULT_MAX_FAILURES, 1),
    signal,
  };
}

function checkIterable(name: string, value: unknown, items: string): void {
  const isIterable = Symbol.iterator in Object(value) || Symbol.asyncIterator in Object(value);
  if (isIterable && typeof value !== 'string') return;
  throw invalid(name, `an iterable or an async iterable of ${items}`, value);
}

function* resumed<Row extends object>(
  unfinished: Group<Row>,
  rules: TaskRules,
  strategy: Strategy<Row> | BatchStrategy<Row>,
): Generator<Batch<Row>> {
  if (!Array.isArray(unfinished?.episodes))
    throw invalid('resume', 'groups of { task, episodes }', unfinished);
  const episodes = unfinished.episodes.map(checkEpisode);
  if (episodes.length === 0) return;
  const [{ taskId: id, group }] = episodes;
  const isOver = ({ finishReason }: Episode) => finishReason !== null && finishReason !== 'abort';
  const finish: Strategy<Row> = ({ advance }) =>
    Promise.all(episodes.map((each) => (isOver(each) ? each : advance(each))));
  const mustRestart = episodes.some(({ progress }) => progress?.isStranded);
  yield {
    tasks: [{ ...toTask(unfinished.task, 0, rules), id, group }],
    run: asBatched(mustRestart ? strategy : finish).run,
  };
}

async function* parse<Row extends object>(
  rows: Iterable<Row> | AsyncIterable<Row>,
  rules: TaskRules,
): AsyncGenerator<Task<Row>> {
  const indexOfId = new Map<string, number>();
  for await (const row of rows) {
    const index = indexOfId.size;
    const refuse = (problem: string) => new CoppiceError('INVALID_INPUT', `tasks[${index}]: ${problem}`);
    let task: Task<Row>;
    try {
      task = toTask(row, index, rules);
    } catch (error) {
      throw error instanceof CoppiceError ? refuse(error.message) : error;
    }
    const first = indexOfId.get(task.id);
    if (first !== undefined) throw refuse(`the id '${task.id}' is already used by tasks[${first}]`);
    indexOfId.set(task.id, index);
    yield task;
  }
}
