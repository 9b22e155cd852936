// The models of a job: its policy, and for scoring a reference and a behaviour model. Equal weights are loaded once.
// Local ones share a precision and a KV type, so that a ratio of their logprobs holds no difference in rounding.
import { totalmem } from 'node:os';
import { badOptions } from '../core/errors.js';
import type { Policy, SamplingOptions } from '../core/policy.js';
import type { Manifest } from '../data/run/manifest.js';
import { fingerprintAt, NUMERICS, numericsOf } from '../engine/numerics.js';
import { openCheckpoint } from '../model/checkpoint.js';
import { forScoring } from '../model/fingerprint.js';
import { sumTokenCounts, type TokenCounts } from '../queue/protocol.js';
import type { Context } from './context.js';
import { connectModel, identifyModel, loadModel, type Model, type ModelIdentity } from './model.js';
import { checkSameVocabulary } from './model-fit.js';
import {
  endpointFields,
  hasModels,
  hasPolicy,
  isRemote,
  type ModelOptions,
  OTHER_MODELS,
  resourceFields,
} from './model-options.js';

const LOCAL_ONLY = ['adapter', 'device', ...NUMERICS, ...Object.keys(resourceFields)];
const REMOTE_ONLY = Object.keys(endpointFields).filter((name) => name !== 'endpoint');

/** In place of an instruction set. */
const NO_MODEL = 'no model';

export interface Models {
  sources: Manifest['sources'];
  /** The policy, else the first of the others. Its tokenizer is the job's. */
  first: ModelIdentity | undefined;
  /** The same, unless workers run the models. */
  loaded: Model | undefined;
  /** Each distinct policy, with the columns that it fills. */
  readers: Map<Policy, ('logprobs' | (typeof OTHER_MODELS)[number]['column'])[]>;
  /** Undefined where it is the workers'. */
  instructionSet: string | undefined;
  tokenCounts(): TokenCounts;
}

export function checkModelOptions(options: ModelOptions, { needsPolicy = true } = {}): void {
  // A switch that is on by default is given only when it is turned off.
  const isGiven = (name: string) => (options[name as keyof ModelOptions] ?? true) !== true;
  if (needsPolicy && !hasPolicy(options))
    throw badOptions('`model` is required, unless there is an `endpoint`');
  for (const { name, revision } of OTHER_MODELS)
    if (isGiven(revision) && !isGiven(name)) throw badOptions(`\`${revision}\` needs \`${name}\``);
  const orphan = ['adapter', 'revision'].find(isGiven);
  if (orphan && !hasPolicy(options)) throw badOptions(`\`${orphan}\` needs \`model\``);
  const idle = NUMERICS.find(isGiven);
  if (idle && !hasModels(options)) throw badOptions(`\`${idle}\` needs \`model\``);

  const stray = (isRemote(options) ? LOCAL_ONLY : REMOTE_ONLY).find(isGiven);
  if (!stray) return;
  if (!isRemote(options)) throw badOptions(`\`${stray}\` needs an \`endpoint\``);
  const hint = stray === 'adapter' ? ', and give its name there as `model`' : '';
  throw badOptions(`\`${stray}\` does not go with \`endpoint\`: set it on the server${hint}`);
}

/** `sampling` is undefined if the job samples nothing. A job with a `queue` loads no weights. */
export async function openModels(
  options: ModelOptions,
  sampling: SamplingOptions | undefined,
  context: Context,
): Promise<Models> {
  const { queue } = options;
  const numerics = numericsOf(options);
  const cacheSize = cacheShare(options);
  const open = queue ? identifyModel : loadModel;
  const opened: (ModelIdentity & Partial<Model>)[] = [];
  const readers: Models['readers'] = new Map();
  if (isRemote(options)) opened.push(await connectModel(options, sampling, context));
  else if (hasPolicy(options)) opened.push(await open({ ...options, cacheSize }, context));
  if (opened[0]?.policy) readers.set(opened[0].policy, ['logprobs']);
  const sources: Models['sources'] = { ...(opened[0]?.sources ?? { model: null, adapter: null }) };

  for (const { name: option, column, revision: revisionOption } of OTHER_MODELS) {
    const [name, revision] = [options[option], options[revisionOption]];
    if (name === undefined) continue;
    const checkpoint = await openCheckpoint(name, { revision, onProgress: context.onDownload });
    const fingerprint = fingerprintAt(numerics, await checkpoint.fingerprint());
    let model = opened.find((each) => each.engine && each.sources.model.fingerprint === fingerprint);
    if (!model) {
      model = await open({ ...options, model: name, revision, adapter: undefined, cacheSize }, context);
      const [first] = opened;
      if (first) checkSameVocabulary(option, first.sources.model.name, first.tokenizer, model);
      opened.push(model);
    }
    // The engine itself is the model without its adapter.
    if (model.engine) readers.set(model.engine, [...(readers.get(model.engine) ?? []), column]);
    sources[option] = { name, revision: checkpoint.revision, fingerprint, ...numerics };
  }
  // What ends a sample is no part of a model's identity for a job that samples nothing.
  if (!sampling) for (const [name, each] of Object.entries(sources)) sources[name] = each && forScoring(each);

  const [first] = opened;
  const loaded = queue ? undefined : (first as Model | undefined);
  const instructionSet = first ? loaded?.instructionSet : NO_MODEL;
  const tokenCounts = () => sumTokenCounts(opened.flatMap((model) => model.tokenCounts?.() ?? []));
  return { sources, first, loaded, readers, instructionSet, tokenCounts };
}

/** Left to itself, each engine would let its cache grow to half the memory. */
function cacheShare(options: ModelOptions): number | undefined {
  const { model, refModel, behaviorModel, cacheSize } = options;
  const names = new Set([isRemote(options) ? undefined : model, refModel, behaviorModel]);
  names.delete(undefined);
  if (names.size <= 1) return cacheSize;
  return (cacheSize ?? Math.min(totalmem(), process.constrainedMemory() || Infinity) / 4) / names.size;
}

/** From here on, the chat template sees the time at which the folder was begun. */
export function setClock({ first }: Models, startedAt: string | undefined): void {
  if (first?.tokenizer && startedAt) first.tokenizer = first.tokenizer.at(new Date(startedAt));
}
