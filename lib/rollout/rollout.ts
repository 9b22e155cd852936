import { episodeEstimator } from '../advantages/episodes.js';
import { type AdvantageName, type AdvantageOptions, DEFAULT_ADVANTAGE } from '../advantages/estimator.js';
import { invalid } from '../core/errors.js';
import type { Policy, SamplingOptions } from '../core/policy.js';
import { randomSeed } from '../core/random.js';
import * as s from '../core/schema.js';
import { type ColumnMap, ROLES } from '../data/columns.js';
import { type TaskRules, toTask } from '../data/tasks/task.js';
import { type EnvironmentSource, findEnvironments } from '../envs/runtime/find.js';
import type { RewardOptions } from '../envs/runtime/runner.js';
import { samplingFields } from '../kernels/sampling-options.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { atPlace, badInput } from '../text/record.js';
import { checkEpisode, hasEnded } from './episode.js';
import type { Batch, Group, Plan } from './run-tasks.js';
import { group } from './strategies/index.js';
import {
  asBatched,
  type BatchStrategy,
  checkStrategy,
  DEFAULT_MAX_FAILURES,
  defaultConcurrency,
  type Strategy,
} from './strategy.js';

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
  /** Episodes being generated or scored at once. Default: the policy's `maxSequences`, or 256 if more. */
  concurrency?: number;
  /** This many groups in a row without one good episode throw TOO_MANY_FAILURES. Default 100. */
  maxFailures?: number;
  rewards?: RewardOptions;
  /** Stops the reading of tasks. Groups in flight still come, their unfinished episodes marked 'abort'. */
  signal?: AbortSignal;
}

const withMethod = (name: string, expected: string) =>
  s.custom(expected, (value) => typeof Object(value)[name] === 'function');

const isIterable = (value: unknown) =>
  typeof value !== 'string' && (Symbol.iterator in Object(value) || Symbol.asyncIterator in Object(value));
const iterable = (items: string) => s.custom(`an iterable or an async iterable of ${items}`, isIterable);

const FIELDS = {
  policy: withMethod('generate', 'an object with generate()'),
  tasks: iterable('rows'),
  resume: s.optional(iterable('groups')),
  sampling: s.optional(s.options(samplingFields)),
  step: s.nullish(s.integer(0), 0),
  chat: s.optional(s.boolean),
  tokenizer: s.optional(withMethod('encodeAppended', "an engine's tokenizer")),
  maxTurns: s.optional(s.count),
  maxEpisodeTokens: s.optional(s.count),
  map: s.optional(s.options(Object.fromEntries(ROLES.map((role) => [role, s.optional(s.string)])))),
  concurrency: s.nullish(s.count),
  maxFailures: s.nullish(s.count, DEFAULT_MAX_FAILURES),
  signal: s.optional(s.abortSignal),
  ...s.unchecked('env', 'strategy', 'advantage', 'advantageOptions', 'templateArgs', 'rewards'),
} satisfies Record<keyof RolloutOptions<object>, s.Schema>;

/** A policy whose tokenizer is on its server. */
interface Remote {
  loadTokenizer?(): Promise<Tokenizer | null>;
  hasChatTemplate?(): Promise<boolean>;
}

/** Yields the episodes of each task as soon as all of them have been generated and scored. */
export async function* rollout<Row extends object>(options: RolloutOptions<Row>): AsyncGenerator<Group<Row>> {
  const checked = s.parse('options', s.options(FIELDS), options);
  const { policy, tasks, resume = [], env, map = {}, templateArgs } = options;
  const { advantage = DEFAULT_ADVANTAGE, advantageOptions = {} } = options;
  const estimator = episodeEstimator(advantage, advantageOptions, env !== undefined);
  const strategy = checkStrategy(options.strategy ?? group({ n: 1 }));
  // As given, since the policy has defaults of its own.
  const sampling = { ...options.sampling, seed: options.sampling?.seed ?? randomSeed() };

  // Loaded here, so that a program which only samples or computes losses starts sooner.
  const { PromptShape } = await import('../data/tasks/prompt-shape.js');
  const { openEnvironments } = await import('../envs/runtime/open.js');
  const { Dialogue, ownTokenizer } = await import('./dialogue.js');
  const { runBatches, toBatches } = await import('./run-tasks.js');

  const remote = policy as Remote;
  const tokenizer =
    options.tokenizer ?? ownTokenizer(policy) ?? (await remote.loadTokenizer?.()) ?? undefined;
  const chat = options.chat ?? tokenizer?.hasChatTemplate ?? (await remote.hasChatTemplate?.());
  const environments =
    env === undefined ? undefined : await openEnvironments(await findEnvironments(env), options.rewards);
  const dialogue = new Dialogue({ tokenizer, chat, templateArgs });
  const concurrency = checked.concurrency ?? defaultConcurrency(policy);
  const plan: Plan = { ...checked, concurrency, policy, dialogue, environments, estimator, sampling };
  const needsPrompt = !environments?.interactive?.info.has.reset;
  const rules = { map, shape: new PromptShape({ map, chat: options.chat }), needsPrompt };
  async function* batches(): AsyncGenerator<Batch<Row>> {
    for await (const unfinished of resume) yield* resumed(unfinished, rules, strategy);
    yield* toBatches(parseTasks(tasks, rules), strategy);
  }
  try {
    for await (const { task, episodes } of runBatches(batches(), plan)) yield { task: task.row, episodes };
  } finally {
    await environments?.close();
  }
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
  const finish: Strategy<Row> = ({ advance }) =>
    Promise.all(episodes.map((each) => (hasEnded(each) ? each : advance(each))));
  const mustRestart = episodes.some(({ progress }) => progress?.needsStrategy);
  const task = { ...toTask(unfinished.task, 0, rules), id, group };
  yield { tasks: [task], run: asBatched(mustRestart ? strategy : finish).run };
}

async function* parseTasks<Row extends object>(rows: RolloutOptions<Row>['tasks'], rules: TaskRules) {
  const indexOfId = new Map<string, number>();
  for await (const row of rows) {
    const index = indexOfId.size;
    const task = atPlace({ where: `tasks[${index}]`, row: {} }, () => {
      const parsed = toTask(row, index, rules);
      const first = indexOfId.get(parsed.id);
      if (first !== undefined) throw badInput(`the id '${parsed.id}' is already used by tasks[${first}]`);
      return parsed;
    });
    indexOfId.set(task.id, index);
    yield task;
  }
}
