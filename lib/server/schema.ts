// The pieces of request schemas. They check types; the engine checks ranges.

import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { CoppiceError, describe, invalid } from '../core/errors.js';
import { isRow } from '../text/record.js';

/** An object in which an unknown field is an error, and null means absent unless the field gives it a meaning. */
export function fields<Shape extends z.ZodRawShape>(shape: Shape) {
  const nullable = Object.keys(shape).filter((key) => z.safeParse(shape[key], null).success);
  const isGiven = ([key, entry]: [string, unknown]) => entry !== null || nullable.includes(key);
  return z.preprocess(
    (value) => (isRow(value) ? Object.fromEntries(Object.entries(value).filter(isGiven)) : value),
    z.strictObject(shape),
  );
}

export function oneOrMore<Item extends z.ZodType>(item: Item) {
  return z.preprocess((value) => (Array.isArray(value) ? value : [value]), z.array(item));
}

/** An option that we lack, which clients send at a value that asks for nothing. */
export function neutral(...values: unknown[]) {
  const expected = values.map((value) => JSON.stringify(value)).join(' or ');
  const isNeutral = (given: unknown) => values.some((value) => isDeepStrictEqual(value, given));
  return z.custom(isNeutral, `${expected}, since nothing else is supported`).optional();
}

export function isIds(value: unknown): value is number[] {
  return Array.isArray(value) && value.every(Number.isInteger);
}

/** Where a list may have millions of items: zod's own array allocates for each. */
export function listOf<Item>(isItem: (value: unknown) => value is Item, item: string, list: string) {
  return z.custom<Item[]>(Array.isArray, list).check(({ value, issues }) => {
    const bad = value.findIndex((each) => !isItem(each));
    if (bad >= 0) issues.push({ code: 'custom', message: item, input: value, path: [bad] });
  });
}

const isId = (value: unknown): value is number => Number.isInteger(value);
export const ids = listOf(isId, 'a token id', 'a list of token ids');

export const isTextOrIds = (value: unknown) => typeof value === 'string' || isIds(value);

/** One prompt or several, as a list. */
export const textsOrIds = z.preprocess(
  (value) => (isTextOrIds(value) ? [value] : value),
  listOf(isTextOrIds, 'text or token ids', 'text, token ids, or a list of either'),
);

/** A reply repeats it in every choice or event. */
export const requestId = z.string().max(256, 'at most 256 characters');

export const count = z.custom<number>(
  (n) => Number.isSafeInteger(n) && Number(n) >= 0,
  'an integer of at least 0',
);
export const isPositive = (n: unknown): n is number => Number.isSafeInteger(n) && Number(n) > 0;
export const positive = z.custom<number>(isPositive, 'an integer of at least 1');
export const jsonObject = z.custom<Record<string, unknown>>(isRow, 'an object');

export const seed = z
  .custom<number | string>(
    (value) => Number.isSafeInteger(value) || (typeof value === 'string' && /^-?\d{1,20}$/.test(value)),
    'an integer, or one in a decimal string',
  )
  .transform((value) => BigInt(value));

/** A boolean in a query string, as Python or JavaScript writes it. */
export const queryFlag = z.stringbool({ error: 'true or false' });

/** zod's own record would go on after a bad entry. */
const biases = z.custom<Record<string, number>>(isRow, 'an object').check(({ value, issues }) => {
  const bad = Object.keys(value).find((id) => typeof value[id] !== 'number');
  if (bad !== undefined) issues.push({ code: 'custom', message: 'number', input: value, path: [bad] });
});

/** Each is looked for after every token. */
const MAX_STOPS = 1024;

/** The knobs that have the same name in every protocol. */
export const knobFields = {
  temperature: z.number().optional(),
  top_k: z.number().optional(),
  top_p: z.number().optional(),
  min_p: z.number().optional(),
  repetition_penalty: z.number().optional(),
  presence_penalty: z.number().optional(),
  frequency_penalty: z.number().optional(),
  logit_bias: biases.optional(),
  stop: oneOrMore(z.string())
    .pipe(z.array(z.string()).max(MAX_STOPS, `at most ${MAX_STOPS} strings`))
    .optional(),
  ignore_eos: z.boolean().optional(),
};

export function knobsOf(body: z.infer<z.ZodObject<typeof knobFields>>) {
  return {
    temperature: body.temperature,
    topK: body.top_k,
    topP: body.top_p,
    minP: body.min_p,
    repetitionPenalty: body.repetition_penalty,
    presencePenalty: body.presence_penalty,
    frequencyPenalty: body.frequency_penalty,
    logitBias: body.logit_bias,
    stop: isDeepStrictEqual(body.stop, ['']) ? undefined : body.stop,
    ignoreEos: body.ignore_eos,
  };
}

/** Without it, zod describes every bad item of a list. */
const FIRST_ISSUE: z.core.ParseContextInternal<z.core.$ZodIssue> = { abortEarly: true };

export function parse<Schema extends z.ZodType>(schema: Schema, value: unknown): z.output<Schema> {
  const result = schema.safeParse(value, FIRST_ISSUE);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const path = issue.code === 'unrecognized_keys' ? [...issue.path, issue.keys[0]] : issue.path;
  const name = z.core.toDotPath(path) || 'body';
  // `oneOrMore` puts an index into the path of a lone value.
  const step = (inner: unknown, key: PropertyKey) =>
    key === 0 && !Array.isArray(inner) ? inner : Object(inner)[key];
  const received = path.reduce(step, value);
  if (issue.code === 'unrecognized_keys') {
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `${name}: this option is not supported, got ${describe(received)}`,
    );
  }
  throw invalid(name, issue.message.replace(/^Invalid \w+: expected |, received \w+$/g, ''), received);
}
