// The policy, the reference and the behaviour model of a scoring job. Equal weights are loaded once.

import { totalmem } from 'node:os';
import { CoppiceError } from '../../core/errors.js';
import type { Policy } from '../../core/policy.js';
import type { Source, Work } from '../../data/run/manifest.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { forScoring } from '../../model/fingerprint.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { flagOf } from '../../text/names.js';
import { identifyLocal, openLocal } from '../local-model.js';
import { checkSameVocabulary } from '../model-fit.js';
import {
  checkPolicyFlags,
  identifyPolicy,
  type JobPolicy,
  openPolicy,
  type PolicyObserver,
  type PolicyOptions,
} from '../models.js';

export type ModelOptions = PolicyOptions & {
  refModel?: string;
  refRevision?: string;
  behaviorModel?: string;
  behaviorRevision?: string;
};

const OTHERS = [
  { flag: 'refModel', revision: 'refRevision', column: 'ref_logprobs' },
  { flag: 'behaviorModel', revision: 'behaviorRevision', column: 'behavior_logprobs' },
] as const;

/** In place of an instruction set. */
export const NO_MODEL = 'no model';

export interface Models {
  /** Each distinct policy, with the columns that it fills. */
  readers: Map<Policy, ('logprobs' | (typeof OTHERS)[number]['column'])[]>;
  /** These two are the first model's. */
  tokenizer: Tokenizer | undefined;
  eosTokens: readonly number[];
  sources: Record<string, Source | null>;
  instructionSet: string;
  tokenCounts(): Omit<Work, 'seconds'>;
  close(): Promise<void>;
}

export const hasPolicy = (job: ModelOptions): boolean => job.model !== undefined || job.endpoint.length > 0;

export function hasModels(job: ModelOptions): boolean {
  return hasPolicy(job) || OTHERS.some(({ flag }) => job[flag] !== undefined);
}

export function checkModelFlags(job: ModelOptions): void {
  const needs = (flag: keyof ModelOptions, other: string) => {
    if (job[flag] !== undefined)
      throw new CoppiceError('INVALID_ARGUMENT', `${flagOf(flag)} needs ${flagOf(other)}`);
  };
  for (const { flag, revision } of OTHERS) if (job[flag] === undefined) needs(revision, flag);
  if (hasPolicy(job)) checkPolicyFlags(job);
  else {
    for (const flag of ['adapter', 'revision'] as const) needs(flag, 'model');
    checkPolicyFlags({ ...job, model: '' });
  }
}

export async function openModels(job: ModelOptions, observer: PolicyObserver): Promise<Models> {
  const opened: JobPolicy[] = [];
  const readers: Models['readers'] = new Map();
  const sources: Models['sources'] = { model: null, adapter: null, refModel: null, behaviorModel: null };
  const close = async () => void (await Promise.all(opened.map((model) => model.close())));
  const isRemote = job.endpoint.length > 0;
  const cacheSize = cacheShare(job);
  try {
    if (hasPolicy(job)) {
      const model = await openPolicy(isRemote ? job : { ...job, cacheSize }, {}, observer);
      opened.push(model);
      readers.set(model.policy, ['logprobs']);
      Object.assign(sources, model.sources);
    }
    for (const { flag, column, revision: revisionFlag } of OTHERS) {
      const [name, revision] = [job[flag], job[revisionFlag]];
      if (name === undefined) continue;
      const checkpoint = await openCheckpoint(name, { revision, onProgress: observer.onDownload });
      const fingerprint = await checkpoint.fingerprint();
      let model = opened.find((each) => each.engine && each.sources.model.fingerprint === fingerprint);
      if (!model) {
        model = await openLocal(
          { device: job.device, threads: job.threads, cacheSize, model: name, revision },
          observer,
        );
        opened.push(model);
        const [first] = opened;
        if (first !== model)
          checkSameVocabulary(
            flagOf(flag),
            { name: first.sources.model.name, tokenizer: first.tokenizer },
            { name, tokenizer: model.tokenizer },
          );
      }
      // The engine itself is the model without --adapter.
      const policy = model.engine as Policy;
      readers.set(policy, [...(readers.get(policy) ?? []), column]);
      sources[flag] = { name, revision: checkpoint.revision, fingerprint };
    }
  } catch (error) {
    await close();
    throw error;
  }

  const total = (key: 'prefilledTokens' | 'cachedTokens') =>
    opened.reduce((sum, model) => sum + model.tokenCounts()[key], 0);
  return {
    ...{ readers, sources: scoring(sources), close },
    tokenizer: opened[0]?.tokenizer,
    eosTokens: opened[0]?.engine?.model.eosTokens ?? [],
    instructionSet: opened[0]?.instructionSet ?? NO_MODEL,
    tokenCounts: () => ({
      generatedTokens: 0,
      prefilledTokens: total('prefilledTokens'),
      cachedTokens: total('cachedTokens'),
    }),
  };
}

/** For a job whose workers run the models. Loads no weights. */
export async function identifyModels(
  job: ModelOptions,
  observer: PolicyObserver,
): Promise<Pick<Models, 'sources' | 'tokenizer'>> {
  let first = hasPolicy(job) ? await identifyPolicy(job, {}, observer) : undefined;
  const sources: Models['sources'] = { model: null, adapter: null, ...first?.sources };
  for (const { flag, revision } of OTHERS) {
    const model = job[flag];
    const other =
      model === undefined ? undefined : await identifyLocal({ model, revision: job[revision] }, observer);
    sources[flag] = other?.sources.model ?? null;
    first ??= other;
  }
  return { sources: scoring(sources), tokenizer: first?.tokenizer };
}

function scoring(sources: Models['sources']): Models['sources'] {
  return Object.fromEntries(Object.entries(sources).map(([flag, each]) => [flag, each && forScoring(each)]));
}

/** Left to itself, each engine would let its cache grow to half the memory. */
function cacheShare({
  endpoint,
  model,
  refModel,
  behaviorModel,
  cacheSize,
}: ModelOptions): number | undefined {
  const names = new Set([endpoint.length > 0 ? undefined : model, refModel, behaviorModel]);
  names.delete(undefined);
  if (names.size <= 1) return cacheSize;
  return (cacheSize ?? Math.min(totalmem(), process.constrainedMemory() || Infinity) / 4) / names.size;
}
