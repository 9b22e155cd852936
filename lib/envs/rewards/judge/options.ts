import * as check from '../../../core/check.js';
import { CoppiceError, invalid } from '../../../core/errors.js';
import type { Policy } from '../../../core/policy.js';
import { checkTemplate } from './template.js';
import type { Scale } from './verdicts.js';

export interface JudgeOptions {
  /** The judge. It stays yours to close. */
  policy?: Policy;
  /** Or a hub id or a folder, which is loaded at set-up and closed at the end. */
  model?: string;
  /** Of `model`: a branch, tag or commit. */
  revision?: string;
  /** What to decide. Default: whether the response is correct. */
  rubric?: string;
  /** The whole question, with {{completion}} and any of {{prompt}}, {{reasoning}}, {{answer}}, {{rubric}} and {{task.COLUMN}}. */
  template?: string;
  /** Default 'generate', which reads the judge's reply. 'probability' is that of Yes against No. */
  method?: 'generate' | 'probability';
  /** Ask for a score in this range, not for yes or no. The reward is scaled to run from 0 to 1. */
  scale?: Scale;
  /** Ask in a user message, not as raw text. Default true, unless `model` has no chat template. */
  chat?: boolean;
  /** Default 512. */
  maxTokens?: number;
  /** Default 0. */
  temperature?: number;
  /** Default 0. */
  seed?: number;
  /** Default 600,000, since calls wait for the model together. */
  timeoutMs?: number;
}

const OF_GENERATE = ['scale', 'maxTokens', 'temperature', 'seed'] as const;
export const JUDGE_OPTIONS = [
  'policy',
  'model',
  'revision',
  'rubric',
  'template',
  'method',
  'chat',
  'timeoutMs',
  ...OF_GENERATE,
] as const;

export function checkJudgeOptions(options: JudgeOptions): void {
  const { policy, model, revision, rubric, template, method = 'generate', scale, chat } = options;
  if ((policy === undefined) === (model === undefined)) {
    const got = model === undefined ? 'neither' : 'both';
    throw new CoppiceError('INVALID_ARGUMENT', `judge: expected a policy or a model, got ${got}`);
  }
  check.oneOf('method', method, ['generate', 'probability']);
  const needed = method === 'generate' ? 'generate' : 'score';
  if (policy !== undefined && typeof policy?.[needed] !== 'function') {
    throw invalid('policy', `a Policy with a ${needed} method`, policy);
  }
  for (const [name, value] of Object.entries({ model, revision, rubric, template })) {
    if (value !== undefined && check.string(name, value).trim() === '')
      throw invalid(name, 'some text', value);
  }
  if (revision !== undefined && model === undefined)
    throw invalid('revision', 'none without a model', revision);
  if (template !== undefined) checkTemplate(template, rubric !== undefined);
  if (chat !== undefined) check.boolean('chat', chat);

  for (const name of method === 'probability' ? OF_GENERATE : []) {
    if (options[name] !== undefined) throw invalid(name, "none with the method 'probability'", options[name]);
  }
  const isScale =
    Array.isArray(scale) && scale.length === 2 && scale.every(Number.isFinite) && scale[0] < scale[1];
  if (scale !== undefined && !isScale)
    throw invalid('scale', 'the lowest and the highest score, as in [1, 5]', scale);
  if (options.maxTokens !== undefined) check.integer('maxTokens', options.maxTokens, 1);
  if (options.temperature !== undefined) check.finite('temperature', options.temperature, 0);
  if (options.seed !== undefined) check.integer('seed', options.seed, 0);
}
