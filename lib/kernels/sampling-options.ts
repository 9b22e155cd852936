// The sampling options, declared once. `SamplingOptions` in core/policy.ts documents them.
import { isList } from '../core/check.js';
import type { SamplingOptions, TokenIds } from '../core/policy.js';
import * as s from '../core/schema.js';

export const FLOAT32_MAX = 3.4e38;
/** Bounds the penalties and biases, so that a finite logit stays finite in float32. */
const MAX_EDIT = 1e6;

export const temperatureSchema = s.number(0, FLOAT32_MAX);
export const seedSchema = s.custom<number | bigint>(
  'a safe integer or a bigint',
  (value) => typeof value === 'bigint' || Number.isSafeInteger(value),
);

/** A seed as the 64 bits that key the generator. Without one, they are random. */
export function seedBits(seed: unknown, name = 'seed'): bigint {
  if (seed === undefined) return crypto.getRandomValues(new BigUint64Array(1))[0];
  return BigInt.asUintN(64, BigInt(s.parse(name, seedSchema, seed)));
}

const nats = s.number(0, FLOAT32_MAX);
const strength = s.numberWhere('a number of at least 0 and below 1', (n) => n >= 0 && n < 1);
const adaptiveTemperature = s.pipe(
  s.options({ pivot: nats, min: nats, max: nats, strength: s.optional(strength, 0.05) }),
  s.check(({ min, pivot, max }) => min <= pivot && pivot <= max, 'min <= pivot <= max'),
);

const edit = s.number(-MAX_EDIT, MAX_EDIT);
const logitBias = s.longRecord(
  s.custom<Readonly<Record<number, number>>>(
    'an object with a number under each token id',
    (value) => Object.prototype.toString.call(value) === '[object Object]',
  ),
  `-Infinity, or a finite number from ${-MAX_EDIT} to ${MAX_EDIT}`,
  (value) => value === -Infinity || (typeof value === 'number' && Math.abs(value) <= MAX_EDIT),
);

const stop = s.custom<string | readonly string[]>('a non-empty string, or an array of them', (value) =>
  (Array.isArray(value) ? [...value] : [value]).every((text) => typeof text === 'string' && text !== ''),
);

/**
 * Parsing fills in defaults and converts nothing, so its result can be stored and parsed again. Token ids
 * are checked by whoever knows the vocabulary.
 */
export const samplingFields = {
  maxTokens: s.option(s.integer(0), 'the longest completion, or turn'),
  temperature: s.option(temperatureSchema, '0 is greedy', { default: 1, argument: 't' }),
  adaptiveTemperature: s.option(
    s.asJson(adaptiveTemperature),
    'by entropy, such as {"pivot":1,"min":0.01,"max":6}',
  ),
  topK: s.option(s.integer(-1), 'keep the k likeliest tokens; 0 keeps all', { default: 0, argument: 'k' }),
  topP: s.option(s.fraction, 'keep the likeliest tokens that add up to p', { default: 1, argument: 'p' }),
  minP: s.option(s.fraction, 'keep tokens at least p times as likely as the best', {
    default: 0,
    argument: 'p',
  }),
  repetitionPenalty: s.option(
    s.number(1 / MAX_EDIT, MAX_EDIT),
    'above 1, discourages tokens of the prompt and the sample',
    { default: 1, argument: 'r' },
  ),
  presencePenalty: s.option(edit, 'taken from the logit of each token of the sample', {
    default: 0,
    argument: 'p',
  }),
  frequencyPenalty: s.option(edit, 'the same, for each time that it has occurred', {
    default: 0,
    argument: 'p',
  }),
  logitBias: s.option(logitBias, 'added to the logits of these token ids'),
  minTokens: s.option(s.integer(0, s.INT32_MAX), 'tokens before any stop counts', { default: 0 }),
  stop: s.option(stop, 'ends a sample; may be repeated', { argument: 'text', shown: 'none' }),
  stopTokens: s.option(s.custom<TokenIds>('an array of token ids', isList), 'ids that end a sample'),
  ignoreEos: s.option(s.boolean, "go on past the model's EOS ids", { default: false }),
  seed: s.option(seedSchema, 'the same seed gives the same samples', { argument: 'n' }),
} satisfies Record<keyof SamplingOptions, s.Schema>;

/** With the defaults filled in. */
export type Sampling = s.OutputOf<typeof samplingFields>;

export const SAMPLING_OPTIONS = Object.keys(samplingFields) as (keyof Sampling)[];

/** The penalties at their defaults, which change nothing. */
export const NO_PENALTIES = { repetitionPenalty: 1, presencePenalty: 0, frequencyPenalty: 0 } as const;
export type Penalties = Pick<Sampling, keyof typeof NO_PENALTIES>;

export function hasPenalties(options: Partial<Penalties>): boolean {
  return Object.entries(NO_PENALTIES).some(
    ([name, none]) => (options[name as keyof Penalties] ?? none) !== none,
  );
}
