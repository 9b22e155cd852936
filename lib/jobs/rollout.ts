// `rollout`: a file of tasks in, a run folder out. A unit is the tasks that one call of the strategy serves.

import { episodeEstimator } from '../advantages/episodes.js';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { scanTasks } from '../data/logs/scan.js';
import { type NewRow, TEMPERATURES } from '../data/run/columns.js';
import { DEFAULT_ORDER_WINDOW, inPrefixOrder } from '../data/tasks/prefix-order.js';
import type { Task } from '../data/tasks/task.js';
import { MODULE_PATH } from '../envs/runtime/modules.js';
import { queueFields } from '../queue/options.js';
import type { Finished } from '../queue/protocol.js';
import { type Plan, runBatches, toBatches } from '../rollout/run-tasks.js';
import { asBatched } from '../rollout/strategy.js';
import type { Row } from '../text/record.js';
import type { Observer } from './context.js';
import { environmentFields, hasRewards } from './environments.js';
import { toRow } from './episode-row.js';
import { describeInput, inputFields, lastTurnField, shardField } from './input.js';
import { parseOptions } from './job.js';
import type { Model, ModelIdentity } from './model.js';
import { checkChatTemplate } from './model-fit.js';
import { endpointFields, modelFields, settleNumerics } from './model-options.js';
import { checkModelOptions, setClock } from './models.js';
import {
  type Computation,
  outputFields,
  type RunContext,
  type RunPlan,
  type RunProgress,
  type RunResult,
  runInFolder,
} from './run-folder.js';
import {
  checkGroupSize,
  createPlan,
  DEFAULT_N,
  findStrategy,
  type JobStrategy,
  limitFields,
  pickSampling,
  samplingFields,
  samplingSettings,
  strategyFields,
} from './sampling.js';
import { checkStoredPrompts } from './stored-rules.js';

export const ROLLOUT_OPTIONS = {
  Model: modelFields,
  'A model on a server': endpointFields,
  Input: {
    ...inputFields,
    shard: shardField('row'),
    lastTurn: lastTurnField,
    orderWindow: s.option(s.count, 'tasks among which those with a shared prefix run together', {
      default: DEFAULT_ORDER_WINDOW,
    }),
  },
  Sampling: { ...strategyFields, ...samplingFields },
  'Environment and rewards': environmentFields,
  Output: outputFields,
  'Many machines': queueFields,
  Limits: limitFields,
};

export type RolloutOptions = s.OutputOfGroups<typeof ROLLOUT_OPTIONS>;
type Rollout = Computation<Task[]> & { strategy: JobStrategy };

export async function runRollout(
  given: s.InputOfGroups<typeof ROLLOUT_OPTIONS>,
  observer: Partial<Observer<RunProgress>> = {},
): Promise<RunResult> {
  const options = parseOptions(ROLLOUT_OPTIONS, given);
  checkGroupSize('n', options.n ?? DEFAULT_N, options.maxN);
  checkModelOptions(options);
  const rollout = await prepareRollout(options);
  const plan = (context: RunContext) => planRollout(options, rollout, context);
  return runInFolder(options, observer, { keepsRunPrompts: false }, plan);
}

async function planRollout(
  options: RolloutOptions,
  rollout: Rollout,
  context: RunContext,
): Promise<RunPlan<Task[]>> {
  const { stored, rowChecks } = context;
  const { run: strategy, n } = rollout.strategy;
  const input = await describeInput(context, options, 'tasks');
  const scan = await scanTasks(context.source, {
    ...options,
    ...context,
    ...rowChecks,
    checkRow: (row, answer) => rowChecks.checkRow?.(row, answer) ?? strategy.checkRow?.(row, answer),
    keepsParts: input.settings.rowRules !== undefined,
  });

  const { advantage, advantageOptions, strategyOptions } = options;
  const numerics = settleNumerics(options, stored);
  const settings = { n, strategyOptions, advantage, advantageOptions, ...numerics };
  // Where no row ends in a reply, both readings give the same rows.
  const lastTurn = options.lastTurn ?? (stored && !scan.hasReferences ? undefined : 'reference');

  async function* pendingBatches(storedIds: ReadonlySet<string>) {
    // A batch that is partly stored runs whole, since its tasks depend on each other.
    for await (const batch of toBatches<Row>(scan.tasks(), strategy))
      if (batch.tasks.some(({ id }) => !storedIds.has(id))) yield batch;
  }

  return {
    ...rollout,
    options: { ...options, ...numerics },
    request: {
      job: 'rollout',
      settings: { ...settings, ...samplingSettings(options), ...input.settings, lastTurn },
      sources: { ...input.sources, env: context.envSource, ...rollout.sources },
      // Only a module sets temperatures of its own.
      columns: MODULE_PATH.test(options.strategy) ? [TEMPERATURES, ...scan.kept] : scan.kept,
    },
    groupSize: n,
    skippedRows: scan.skippedRows,
    async checkModels(models) {
      const model = models.first as ModelIdentity;
      if (!context.environments?.interactive) await checkChatTemplate(scan, model, options);
      const chat = options.chat && (await model.hasChatTemplate());
      if (stored && chat && models.loaded) {
        setClock(models, stored.startedAt);
        const tools = { ...context, seed: stored.settings.seed as number };
        await checkStoredPrompts(options.out, stored, scan, await createPlan(options, models.loaded, tools));
      }
      return chat;
    },
    async countPending(storedIds) {
      if (storedIds.size === 0) return scan.taskCount;
      let count = 0;
      for await (const { id } of scan.tasks()) if (!storedIds.has(id)) count++;
      return count;
    },
    async *readPending(storedIds) {
      for await (const { tasks } of inPrefixOrder(pendingBatches(storedIds), options.orderWindow))
        yield { unit: tasks, groups: tasks.map(({ id, row }) => ({ id, inputRow: () => row })) };
    },
  };
}

/** Checks the estimator, and loads the strategy. */
export async function prepareRollout(options: RolloutOptions): Promise<Rollout> {
  const estimator = episodeEstimator(options.advantage, options.advantageOptions, hasRewards(options));
  const strategy = await findStrategy(options);
  return {
    strategy,
    sources: { strategy: strategy.source },
    sampling: pickSampling(options),
    nameUnit: (tasks) => tasks.map(({ id }) => `task '${id}'`).join(' with '),
    async start(models, tools) {
      const plan = await createPlan(options, models.loaded as Model, tools);
      return {
        tokenCounts: models.tokenCounts,
        // Failures in a row are for the job to count, which knows the order of the input.
        run: (items, signal) =>
          sampleUnits(items, strategy, { ...plan, estimator, signal, maxFailures: Infinity }),
      };
    },
  };
}

async function* sampleUnits<Item extends { unit: Task[] }>(
  items: AsyncIterable<Item>,
  strategy: JobStrategy,
  plan: Plan,
): AsyncGenerator<Finished<Item, NewRow[][]>> {
  const { run } = asBatched<Row>(strategy.run);
  const open = new WeakMap<Task, Required<Finished<Item, NewRow[][]>>>();
  async function* batches() {
    let index = 0;
    for await (const item of items) {
      const progress = { item, index: index++, result: [] };
      for (const task of item.unit) open.set(task, progress);
      yield { tasks: item.unit, run };
    }
  }
  for await (const { task, episodes, wasAborted } of runBatches(batches(), plan)) {
    const progress = open.get(task);
    if (!progress || wasAborted) continue;
    const paused = episodes.find(({ finishReason }) => finishReason === null);
    if (paused) throw invalid('`strategy`', 'to return finished episodes', `sample ${paused.sample}, paused`);
    if (progress.result.push(episodes.map(toRow)) === progress.item.unit.length) yield progress;
  }
}
