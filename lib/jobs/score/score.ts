// A log or a run folder in, a scored run folder out. Whatever is cheap to check is checked before a model loads.

import { CoppiceError } from '../../core/errors.js';
import type { ColumnMap } from '../../data/columns.js';
import { SCORE_COLUMNS, type ScoreColumn } from '../../data/logs/sample.js';
import type { Format } from '../../data/run/columns.js';
import { hasColumn, STANDARD_COLUMNS, TEMPERATURES } from '../../data/run/columns.js';
import { claimShard, type Manifest, readManifest } from '../../data/run/manifest.js';
import type { DataSource } from '../../data/sources/source.js';
import { openPromptShape } from '../../data/tasks/prompt-options.js';
import { type PromptShape, storedPromptShape } from '../../data/tasks/prompt-shape.js';
import { checkQueueFlags, type QueueOptions, workersInstructionSet } from '../../queue/options.js';
import type { Row } from '../../text/record.js';
import { type EnvironmentOptions, hasRewards, openJobEnvironments } from '../environments.js';
import { type InputOptions, openSource } from '../input.js';
import { limitByOf } from '../limit.js';
import { checkSameVocabulary, checkSpelling, tokenizerAtHand } from '../model-fit.js';
import { drawOf } from '../offline/policies.js';
import { checkResumable, joinRun, type Request } from '../resume.js';
import type { Observer, Result } from '../rollout.js';
import type { OutputOptions } from '../run-folder.js';
import { rowRulesOf } from '../stored-rules.js';
import { complete } from './complete.js';
import type { EncoderOptions } from './encoder.js';
import { type AdvantageFlags, checkNeeds, scoreEstimator } from './estimator.js';
import { readLoggedRow } from './logged-row.js';
import {
  checkModelFlags,
  hasModels,
  hasPolicy,
  identifyModels,
  type ModelOptions,
  type Models,
  NO_MODEL,
  openModels,
} from './models.js';
import { withDecodedSamples } from './reward-input.js';
import { localScorer } from './score-groups.js';
import { openScorer } from './scorer.js';
import { storedRowReader } from './stored-row.js';
import { type Survey, surveyLog } from './survey.js';

/** The flags of `coppice score`, parsed. Times are in seconds and sizes in bytes. */
export type ScoreJob = InputOptions &
  OutputOptions &
  EnvironmentOptions &
  ModelOptions &
  EncoderOptions &
  QueueOptions &
  AdvantageFlags & { format: Format; temperature?: number; seed?: number; maxFailures: number };

export async function runScoreJob(flags: ScoreJob, observer: Observer): Promise<Result> {
  checkModelFlags(flags);
  checkQueueFlags(flags);
  const estimator = scoreEstimator(flags);
  if (estimator.scope === 'batch' && flags.shard.count > 1) {
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `--advantage: '${flags.advantage}' takes statistics over the whole run, which a shard does not see. ` +
        'Score the shards without it, then score their folder with it',
    );
  }
  const { environments, source: env, rowChecks } = await openJobEnvironments(flags, { batches: true });

  const cleanUps: (() => Promise<void> | undefined)[] = [() => environments?.close()];
  try {
    const source = await openSource(flags, {
      onWarning: observer.onWarning,
      onDownload: observer.onDownload,
    });
    cleanUps.push(() => source.close());
    const given = inheriting(flags, source.run);
    const rules = { map: given.map, shape: await shapeOf(given, source.run), needsPrompt: hasModels(given) };
    const { loggedTemperature, keepsTemperatures } = temperaturesOf(given, source.run);
    const readStored = source.run && storedRowReader(source.run, rules);
    const read = (row: Row) =>
      readStored?.(keepsTemperatures ? row : { ...row, [TEMPERATURES.name]: null }) ??
      readLoggedRow(row, rules);
    const survey = await surveyLog(
      source,
      given,
      { ...rowChecks, read, columns: estimator.columns },
      observer.onWarning,
    );
    const job = { ...given, hasRewards: hasRewards(given) || survey.has.reward };
    const has = columnsPresent(job, survey, source.run);
    checkNeeds(job.advantage, estimator, {
      ...has,
      rewards: job.hasRewards,
      tokens: hasModels(job) || !survey.has.textAlone,
      logprobs: hasPolicy(job),
      entropy: hasPolicy(job),
      behavior: has.behavior_logprobs || has.logged_logprobs,
    });

    const columns = [
      ...STANDARD_COLUMNS,
      ...(keepsTemperatures ? [TEMPERATURES] : []),
      ...SCORE_COLUMNS.filter(({ name }) => has[name]),
      ...survey.kept,
    ];
    cleanUps.push(await claimShard(job.out, job.shard.index));
    const stored = await readManifest(job.out);
    const request = {
      ...requestOf(job, source, survey, rules.shape, env, stored),
      columns,
      loggedTemperature,
    };
    Object.assign(request.settings, {
      rowRules: await rowRulesOf(source, rules.shape, given, stored, 'log'),
    });
    // Models add columns, so a change of one is better named once they are known.
    if (stored) checkResumable(job.out, stored, { ...request, columns: stored.columns });

    const local = job.queue ? undefined : await openModels(job, observer);
    cleanUps.push(() => local?.close());
    const models = local ?? (await identifyModels(job, observer));
    await checkFit(job, source, survey, models);
    const chat = source.run?.chat ?? (models.tokenizer && job.chat && models.tokenizer.hasChatTemplate);
    const sources = { ...models.sources, ...request.sources };
    const manifest = await joinRun(
      job.out,
      { ...request, chat, sources },
      local?.instructionSet ?? (hasModels(job) ? workersInstructionSet(stored) : NO_MODEL),
      observer.onWarning,
    );
    if (models.tokenizer && manifest.startedAt) models.tokenizer.now = new Date(manifest.startedAt);
    let scorer = local
      ? localScorer(await openScorer(job, local, environments), local, job.concurrency)
      : (await import('../../queue/score-units.js')).queueScorer(job, manifest, observer);
    const maker = source.run?.sources.tokenizer ?? source.run?.sources.model;
    const ofRun = environments && maker && !models.tokenizer && (await tokenizerAtHand(maker));
    if (ofRun) scorer = withDecodedSamples(scorer, ofRun, environments.readsTranscript);
    return await complete(job, { source, survey, read, manifest, scorer, estimator }, observer);
  } finally {
    for (const cleanUp of cleanUps.reverse()) await cleanUp();
  }
}

/** A run folder supplies the defaults under which its rows were made. */
export function inheriting<Flags extends EncoderOptions & Pick<ScoreJob, 'map' | 'temperature' | 'seed'>>(
  flags: Flags,
  run: Manifest | undefined,
): Flags & { temperature: number; seed: number } {
  const {
    temperature = 1,
    seed = 0,
    map = {},
    templateArgs,
    noChat,
    noEos,
  } = (run?.settings ?? {}) as Partial<ScoreJob> & { noChat?: boolean; noEos?: boolean };
  const { prompt, answer } = map;
  const inherited: ColumnMap = { ...(prompt && { prompt }), ...(answer && { answer }) };
  return {
    ...flags,
    temperature: flags.temperature ?? temperature,
    seed: flags.seed ?? seed,
    chat: flags.chat && !noChat,
    eos: flags.eos && !noEos,
    templateArgs: flags.templateArgs ?? templateArgs ?? undefined,
    map: { ...inherited, ...flags.map },
  };
}

/** Another --temperature replaces a run's own, but its logged logprobs stay at those. */
function temperaturesOf({ temperature }: { temperature: number }, run: Manifest | undefined) {
  const own = Number(run?.settings.temperature) || 1;
  const varies = hasColumn(run, TEMPERATURES.name);
  const isSame = !run || own === (temperature || 1);
  const isSettled = isSame || run.loggedTemperature !== undefined;
  return {
    keepsTemperatures: isSame && varies,
    loggedTemperature: isSettled ? run?.loggedTemperature : varies ? null : own,
  };
}

export async function shapeOf(job: InputOptions, run: Manifest | undefined): Promise<PromptShape> {
  const shape = await openPromptShape(job);
  if (!run) return shape;
  if (shape.isPlain) return storedPromptShape(run);
  throw new CoppiceError(
    'INVALID_ARGUMENT',
    '--system, --prompt-template and --few-shot do not go with a run folder, whose prompts are fixed',
  );
}

function columnsPresent(
  job: ScoreJob,
  { has }: Survey,
  run: Manifest | undefined,
): Record<ScoreColumn, boolean> {
  return {
    ref_logprobs: job.refModel !== undefined || hasColumn(run, 'ref_logprobs'),
    behavior_logprobs: job.behaviorModel !== undefined || hasColumn(run, 'behavior_logprobs'),
    logged_logprobs: has.logprobs,
    logged_values: has.values,
    logged_reward: has.reward,
  };
}

function requestOf(
  job: ScoreJob,
  source: DataSource,
  { has }: Survey,
  shape: PromptShape,
  env: Request['sources'][string],
  stored: Manifest | undefined,
) {
  const { temperature, seed, chat, eos, templateArgs = null, map, advantage, advantageOptions } = job;
  return {
    job: 'score',
    format: job.format,
    shards: job.shard.count,
    limit: job.limit ?? null,
    settings: {
      ...{ temperature, seed, noChat: !chat, noEos: !eos, templateArgs, map, advantage, advantageOptions },
      ...source.settings,
      ...shape.settings,
      lastTurn: has.reference ? 'reference' : source.run?.settings.lastTurn,
      limitBy: limitByOf(source, job.limit, stored),
    },
    sources: {
      data: { name: source.name, fingerprint: source.fingerprint, drawn: drawOf(source.run) },
      fewShot: shape.source,
      env,
    },
  };
}

/** Refuses what would otherwise spoil every row. */
export async function checkFit(
  job: ModelOptions & EnvironmentOptions,
  { name, run }: DataSource,
  { has, witnesses }: Survey,
  models: Pick<Models, 'tokenizer' | 'sources'>,
): Promise<void> {
  const { tokenizer } = models;
  const refusal = (problem: string) => new CoppiceError('INVALID_INPUT', `${name} holds ${problem}`);
  if (tokenizer) {
    if (has.messages && !tokenizer.hasChatTemplate)
      throw refusal('messages, but the model has no chat template');
    const [was, now] = [run?.sources, models.sources].map(
      (all) => all?.model ?? all?.refModel ?? all?.behaviorModel,
    );
    if (was && now && was.fingerprint === now.fingerprint) return;
    if (was && now) {
      const theirs = { name: `${was.name}, which made ${name}`, tokenizer: await tokenizerAtHand(was) };
      checkSameVocabulary('--model', theirs, { name: now.name, tokenizer });
    }
    return checkSpelling(name, tokenizer, witnesses);
  }
  if (has.textToEncode && hasModels(job))
    throw refusal(
      `text, but ${job.endpoint.length > 0 ? "the server's tokenizer was not found: give --tokenizer" : 'the model has no tokenizer'}`,
    );
  if (has.idsToDecode && hasRewards(job) && !hasModels(job))
    throw refusal('completions as ids alone, and rewards read text: give --model, to decode them');
}
