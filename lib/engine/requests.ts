// Checks requests and copies their arguments, before anything is awaited: a call owns its inputs.
import * as check from '../core/check.js';
import { CoppiceError, invalid } from '../core/errors.js';
import type { GenerateRequest, SamplingOptions, ScoreRequest } from '../core/policy.js';
import { checkAdaptiveTemperature } from '../kernels/adaptive-temperature.js';
import { knobs } from '../kernels/knobs.js';
import type { Generation } from './native.js';

export interface EngineLimits {
  /** Samples in one `generate` call. Default 4,096. */
  n: number;
  /** Completions in one `score` call. Default 65,536. */
  sequencesPerRequest: number;
  /** Unfinished sequences of all calls. Default 262,144. */
  queuedSequences: number;
}

export function checkLimits(limits: Partial<EngineLimits> = {}): EngineLimits {
  const {
    n = 4096,
    sequencesPerRequest = 65_536,
    queuedSequences = 262_144,
  } = check.options('limits', limits, ['n', 'sequencesPerRequest', 'queuedSequences']);
  return {
    n: check.integer('limits.n', n, 1, check.INT32_MAX),
    sequencesPerRequest: check.integer('limits.sequencesPerRequest', sequencesPerRequest, 1),
    queuedSequences: check.integer('limits.queuedSequences', queuedSequences, 1),
  };
}

export function enforceLimit(limits: EngineLimits, name: keyof EngineLimits, count: number): void {
  if (count <= limits[name]) return;
  throw new CoppiceError(
    'LIMIT_EXCEEDED',
    `${name}: expected at most ${limits[name]}, got ${count}; raise limits.${name} of Engine.load`,
  );
}

export function checkSignal(signal: unknown): void {
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid('signal', 'an AbortSignal', signal);
}

function stopStrings(stop: unknown): string[] {
  const stops: unknown[] = Array.isArray(stop) ? [...stop] : [stop];
  if (stops.every((text): text is string => typeof text === 'string' && text !== '')) return stops;
  throw invalid('stop', 'a non-empty string, or an array of them', stop);
}

/** Bounds that keep a finite logit finite in float32. */
const MAX_EDIT = 1e6;

function checkEdits(request: SamplingOptions, vocabSize: number) {
  const {
    repetitionPenalty = 1,
    presencePenalty = 0,
    frequencyPenalty = 0,
    minTokens = 0,
    logitBias = {},
  } = request;
  if (Object.prototype.toString.call(logitBias) !== '[object Object]') {
    throw invalid('logitBias', 'an object with a number under each token id', logitBias);
  }
  const entries = Object.entries(logitBias);
  const ids = entries.map(([id]) => (/^\d+$/.test(id) ? Number(id) : id));
  return {
    repetitionPenalty: check.finite('repetitionPenalty', repetitionPenalty, 1 / MAX_EDIT, MAX_EDIT),
    presencePenalty: check.finite('presencePenalty', presencePenalty, -MAX_EDIT, MAX_EDIT),
    frequencyPenalty: check.finite('frequencyPenalty', frequencyPenalty, -MAX_EDIT, MAX_EDIT),
    minTokens: check.integer('minTokens', minTokens, 0, check.INT32_MAX),
    biasTokens: check.tokenIds('the keys of logitBias', ids, vocabSize),
    biases: Float32Array.from(entries, ([id, bias]) =>
      bias === -Infinity ? bias : check.finite(`logitBias[${id}]`, bias, -MAX_EDIT, MAX_EDIT),
    ),
  };
}

export function checkGenerate(request: GenerateRequest, vocabSize: number, eosTokens: number[]): Generation {
  const {
    n = 1,
    maxTokens = check.INT32_MAX,
    stop = [],
    stopTokens = [],
    ignoreEos = false,
    rawLogprobs = false,
    topLogprobs = 0,
  } = check.options('generate', request, [
    'prompt',
    'n',
    'maxTokens',
    'temperature',
    'adaptiveTemperature',
    'topK',
    'topP',
    'minP',
    'seed',
    'rngStream',
    'stop',
    'stopTokens',
    'ignoreEos',
    'rawLogprobs',
    'topLogprobs',
    'repetitionPenalty',
    'presencePenalty',
    'frequencyPenalty',
    'logitBias',
    'minTokens',
    'adapter',
    'onTokens',
    'signal',
  ]);
  checkSignal(request.signal);
  const { onTokens } = request;
  if (onTokens !== undefined && typeof onTokens !== 'function')
    throw invalid('onTokens', 'a function', onTokens);
  return {
    ...checkEdits(request, vocabSize),
    streams: onTokens !== undefined,
    n: check.integer('n', n, 1),
    maxTokens: Math.min(check.integer('maxTokens', maxTokens, 0), check.INT32_MAX),
    temperature: knobs.temperature('temperature', request.temperature),
    adaptiveTemperature: checkAdaptiveTemperature('adaptiveTemperature', request.adaptiveTemperature),
    topK: knobs.topK('topK', request.topK),
    topP: knobs.topP('topP', request.topP),
    minP: knobs.minP('minP', request.minP),
    seed: knobs.seed('seed', request.seed),
    rngStream: knobs.rngStream('rngStream', request.rngStream),
    stop: stopStrings(stop),
    stopTokens: Int32Array.from([
      ...check.tokenIds('stopTokens', stopTokens, vocabSize),
      ...(check.boolean('ignoreEos', ignoreEos) ? [] : eosTokens),
    ]),
    rawLogprobs: check.boolean('rawLogprobs', rawLogprobs),
    topLogprobs: check.integer('topLogprobs', topLogprobs, 0, vocabSize),
  };
}

export function checkScore(
  request: ScoreRequest,
  vocabSize: number,
): { completions: (string | Int32Array)[]; temperature: number; topLogprobs: number } {
  const { completions, topLogprobs = 0 } = check.options('score', request, [
    'prompt',
    'completions',
    'temperature',
    'topLogprobs',
    'adapter',
    'signal',
  ]);
  checkSignal(request.signal);
  if (!Array.isArray(completions))
    throw invalid('completions', 'an array of strings or id arrays', completions);
  return {
    completions: Array.from(completions, (completion, i) =>
      typeof completion === 'string'
        ? completion
        : check.tokenIds(`completions[${i}]`, completion, vocabSize),
    ),
    temperature: knobs.temperature('temperature', request.temperature),
    topLogprobs: check.integer('topLogprobs', topLogprobs, 0, vocabSize),
  };
}
