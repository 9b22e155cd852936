// `score`: a log or a run folder in, a scored run folder out. A unit is one group.
import { setMaxListeners } from 'node:events';
import { badOptions } from '../../core/errors.js';
import { taskSeed } from '../../core/random.js';
import * as s from '../../core/schema.js';
import { readGroups } from '../../data/logs/groups.js';
import { type LoggedGroup, SCORE_COLUMNS } from '../../data/logs/sample.js';
import { scanLog } from '../../data/logs/scan-log.js';
import { hasColumn, TEMPERATURES } from '../../data/run/columns.js';
import type { Manifest, Source } from '../../data/run/manifest.js';
import { differingNumerics, EXACT } from '../../engine/numerics.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { queueFields } from '../../queue/options.js';
import { mapConcurrent } from '../../rollout/map-concurrent.js';
import { DEFAULT_CONCURRENCY } from '../../rollout/strategy.js';
import type { Observer } from '../context.js';
import { environmentFields, hasRewards } from '../environments.js';
import { toRow } from '../episode-row.js';
import { describeInput, eosField, inheritFromRun, inputFields, shardField } from '../input.js';
import { parseOptions } from '../job.js';
import { checkLogFits } from '../model-fit.js';
import {
  endpointFields,
  hasModels,
  hasPolicy,
  ID,
  modelFields,
  OTHER_MODELS,
  otherModelFields,
  settleNumerics,
} from '../model-options.js';
import { checkModelOptions } from '../models.js';
import { inferDraw } from '../offline/policies.js';
import { controlLogHint } from '../offline/roles.js';
import {
  type Computation,
  keepSchema,
  outputFields,
  type RunContext,
  type RunPlan,
  type RunProgress,
  type RunResult,
  runInFolder,
} from '../run-folder.js';
import { tokenizerAtHand } from '../run-tokenizer.js';
import { limitFields } from '../sampling.js';
import { checkNeeds, type Scored, scoreEstimator, toSample } from './estimator.js';
import { decodeStoredGroup } from './rewards.js';
import { fillAdvantages } from './run-advantages.js';
import { openScorer } from './scorer.js';

/** Enough to fill a batch of quick rewards for every worker. */
const CONCURRENCY_WITHOUT_MODEL = 1024;
const REWARD_MODEL = 'reward-model';

export const SCORE_OPTIONS = {
  Input: {
    ...inputFields,
    limit: s.option(s.count, 'take only the first n groups'),
    shard: shardField('group'),
    eos: eosField,
  },
  'Environment and rewards': {
    ...environmentFields,
    rewardModel: s.option(
      s.string,
      'a sequence classifier: short for `reward: reward-model` with that model',
      ID,
    ),
    seed: s.option(s.integer(0), "for an environment's reset (default: the run's, else 0)"),
  },
  Model: modelFields,
  'A model on a server': endpointFields,
  Logprobs: {
    ...otherModelFields,
    temperature: s.option(s.nonNegative, "for all the models (default: the run's, else 1)", {
      argument: 't',
    }),
  },
  Output: {
    ...outputFields,
    keep: s.option(keepSchema, "input columns beside the prompt and the answer, 'all' or 'none'", {
      default: 'all' as const,
      shown: 'all',
    }),
  },
  'Many machines': queueFields,
  Limits: {
    concurrency: s.option(s.count, 'samples in flight', {
      shown: `${DEFAULT_CONCURRENCY}, or ${CONCURRENCY_WITHOUT_MODEL} without a model`,
    }),
    maxFailures: limitFields.maxFailures,
  },
};

type Options = s.OutputOfGroups<typeof SCORE_OPTIONS> & { concurrency: number };

/** With what depends on the input filled in. The rewards are an environment's or the log's. */
export type ScoreOptions = Options & { temperature: number; seed: number; hasRewards: boolean };

export async function runScore(
  given: s.InputOfGroups<typeof SCORE_OPTIONS>,
  observer: Partial<Observer<RunProgress>> = {},
): Promise<RunResult> {
  const parsed = withRewardModel(parseOptions(SCORE_OPTIONS, given));
  const { concurrency = hasModels(parsed) ? DEFAULT_CONCURRENCY : CONCURRENCY_WITHOUT_MODEL } = parsed;
  const options = { ...parsed, concurrency };
  checkModelOptions(options, { needsPolicy: false });
  if (scoreEstimator(options).scope === 'batch' && options.shard.count > 1) {
    throw badOptions(
      `\`advantage\`: '${options.advantage}' takes statistics over the whole run, which a shard does not see. ` +
        'Score the shards without it, then score their folder with it',
    );
  }
  return runInFolder(options, observer, { batchesRewards: true }, (context) => planScore(options, context));
}

function withRewardModel({ rewardModel: model, ...options }: s.OutputOfGroups<typeof SCORE_OPTIONS>) {
  if (model === undefined) return options;
  if (options.env === REWARD_MODEL)
    throw badOptions(`\`rewardModel\` does not go with \`env: ${REWARD_MODEL}\``);
  const { reward, rewardOptions: byName } = options;
  const added = reward.some(({ env }) => env === REWARD_MODEL) ? [] : [{ env: REWARD_MODEL, weight: 1 }];
  const rewardOptions = { ...byName, [REWARD_MODEL]: { ...Object(byName[REWARD_MODEL]), model } };
  return { ...options, reward: [...reward, ...added], rewardOptions };
}

async function planScore(given: Options, context: RunContext): Promise<RunPlan<LoggedGroup>> {
  const { environments, source } = context;
  const { run } = source;
  const inherited = inheritFromRun(given, run);
  const estimator = scoreEstimator(given);
  const { loggedTemperature, keepsTemperatures } = settleTemperatures(inherited.temperature, run);
  const log = await scanLog(source, {
    ...inherited,
    ...context,
    ...context.rowChecks,
    hasModel: hasModels(given),
    numberColumns: estimator.columns,
    prepare: run && !keepsTemperatures ? (row) => ({ ...row, [TEMPERATURES.name]: null }) : undefined,
    hint: controlLogHint,
  });

  const numerics = settleNumerics(given, context.stored);
  const options = { ...inherited, ...numerics, hasRewards: hasRewards(given) || Boolean(log.has.reward) };
  const has = {
    ref_logprobs: options.refModel !== undefined || hasColumn(run, 'ref_logprobs'),
    behavior_logprobs: options.behaviorModel !== undefined || hasColumn(run, 'behavior_logprobs'),
    logged_logprobs: Boolean(log.has.logprobs),
    logged_values: Boolean(log.has.values),
    logged_reward: Boolean(log.has.reward),
    tokens: hasModels(options) || !log.has.textAlone,
    rewards: options.hasRewards,
    logprobs: hasPolicy(options),
    entropy: hasPolicy(options),
  };
  if (!estimator.isOptional)
    checkNeeds(estimator, { ...has, behavior: has.behavior_logprobs || has.logged_logprobs });

  const { temperature, seed, eos, advantage, advantageOptions, shard } = options;
  const input = await describeInput(context, options, 'log');
  const lastTurn = log.hasReferences ? 'reference' : run?.settings.lastTurn;
  const absent = OTHER_MODELS.filter(({ name }) => options[name] === undefined);
  const columns = [...SCORE_COLUMNS.filter(({ name }) => has[name]), ...log.kept];
  const isPending = (storedIds: ReadonlySet<string>) => (index: number) =>
    index % shard.count === shard.index && log.isWithinLimit(index) && !storedIds.has(log.ids[index]);
  let decoder: Tokenizer | null = null;
  return {
    ...prepareScore(options),
    options,
    request: {
      job: 'score',
      settings: {
        temperature,
        seed,
        noEos: !eos,
        advantage,
        advantageOptions,
        ...numerics,
        ...input.settings,
        lastTurn,
      },
      sources: {
        ...Object.fromEntries(absent.map(({ name }) => [name, null])),
        ...input.sources,
        data: { ...(input.sources.data as Source), drawn: inferDraw(run) },
        env: context.envSource,
      },
      columns: keepsTemperatures ? [TEMPERATURES, ...columns] : columns,
      loggedTemperature,
    },
    groupSize: log.largestGroup,
    skippedRows: log.skippedRows,
    async checkModels({ first, sources }) {
      await checkLogFits(log, first, options);
      warnOfRounding(sources.model, sources.refModel ?? run?.sources.refModel, context.onWarning);
      // Without its model, a run's tokenizer is used in this process, since a queue's workers may lack it.
      const maker = run?.sources.tokenizer ?? run?.sources.model;
      if (environments && maker && !first?.tokenizer) decoder = await tokenizerAtHand(maker);
      return run?.chat ?? (first?.tokenizer && options.chat && first.tokenizer.hasChatTemplate);
    },
    countPending: (storedIds) => [...log.ids.keys()].filter(isPending(storedIds)).length,
    async *readPending(storedIds, signal) {
      for await (const rows of readGroups(log, isPending(storedIds), options.out, signal)) {
        const { group, kept } = log.parse(rows);
        if (decoder && environments) await decodeStoredGroup(group, decoder, environments);
        yield { unit: group, groups: [{ id: group.id, inputRow: (sample) => kept[sample] }] };
      }
    },
    finish:
      estimator.scope === 'batch' ? (parts, signal) => fillAdvantages(parts, estimator, signal) : undefined,
    amendSummary: (summary, { prefilledTokens, seconds }) => ({
      ...summary,
      tokensPerSecond: prefilledTokens > 0 ? prefilledTokens / seconds : null,
      meanTokens: has.tokens ? summary.meanTokens : null,
    }),
  };
}

/** A reference may be the input run's, and a policy a server's, so the job's flags need not have set both. */
function warnOfRounding(
  policy: Source | null,
  reference: Source | null | undefined,
  warn: (message: string) => void,
): void {
  if (!policy || !reference) return;
  const theirs = { ...EXACT, ...reference };
  const changes = differingNumerics(policy, theirs).map(
    (name) => `\`${name}\` is ${policy[name]} for logprobs and ${theirs[name]} for ref_logprobs`,
  );
  if (changes.length > 0) warn(`${changes.join('; ')}, so a KL between the two includes their rounding`);
}

/** Another `temperature` replaces a run's own, but its logged logprobs stay at those. */
function settleTemperatures(temperature: number, run: Manifest | undefined) {
  const own = Number(run?.settings.temperature) || 1;
  const varies = hasColumn(run, TEMPERATURES.name);
  const isSame = !run || own === (temperature || 1);
  const isSettled = isSame || run.loggedTemperature !== undefined;
  return {
    keepsTemperatures: isSame && varies,
    loggedTemperature: isSettled ? run?.loggedTemperature : varies ? null : own,
  };
}

export function prepareScore(options: ScoreOptions): Computation<LoggedGroup> {
  const estimator = scoreEstimator(options);
  // Those of the whole run wait for its end.
  const ratesGroups = estimator.scope !== 'batch' && (options.hasRewards || !estimator.isOptional);

  function withAdvantages(scored: Scored[], id: string): Scored[] {
    if (!ratesGroups) return scored;
    const samples = scored.map((each) => toSample(each, estimator));
    const [results] = estimator.estimate([{ samples, seed: taskSeed(options.seed, id, 0) }]);
    return scored.map((each, i) => ({ ...each, ...results[i] }));
  }

  return {
    nameUnit: ({ id }) => `group '${id}'`,
    async start(models, { environments }) {
      const score = await openScorer(options, models.loaded, models.readers, environments);
      return {
        tokenCounts: models.tokenCounts,
        async *run(items, signal) {
          setMaxListeners(0, signal); // one for each sample in flight
          let inFlight = 0;
          async function compute<Item extends { unit: LoggedGroup }>(item: Item) {
            const { id, samples } = item.unit;
            inFlight += samples.length;
            try {
              const scored = await score(item.unit, signal);
              const rated = withAdvantages(scored, id);
              return { item, result: [rated.map((each, i) => Object.assign(toRow(each), scored[i].extra))] };
            } catch (error) {
              if (!signal.aborted) throw error;
              return undefined;
            } finally {
              inFlight -= samples.length;
            }
          }
          const admission = { isOpen: () => inFlight < options.concurrency };
          for await (const [finished, index] of mapConcurrent(items, compute, admission, signal))
            if (finished) yield { ...finished, index };
        },
      };
    },
  };
}
