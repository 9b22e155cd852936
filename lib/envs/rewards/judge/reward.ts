import type { Message, Policy, Prompt } from '../../../core/policy.js';
import type { Tokenizer } from '../../../model/tokenizer.js';
import { defineBuiltIn } from '../../built-in.js';
import type { Environment, RewardInput } from '../../define.js';
import { isAllReasoning, opensReasoning, REASONING_CLOSE } from '../../reasoning.js';
import { SharedModel } from '../shared-model.js';
import { checkJudgeOptions, JUDGE_OPTIONS, type JudgeOptions } from './options.js';

import { columnOf, defaultTemplate, fill, namesIn } from './template.js';
import { generatedVerdict, instruction, probabilityOfYes } from './verdicts.js';

function question(
  { rubric, template, method = 'generate', scale }: JudgeOptions,
  input: RewardInput<unknown>,
): string {
  const quality = input.answer == null ? 'correct and helpful' : 'in agreement with the reference';
  const asked = rubric ?? (scale ? `How far is the response ${quality}?` : `Is the response ${quality}?`);
  return `${fill(template ?? defaultTemplate(input), asked, input)}\n\n${instruction(method, scale)}`;
}

/** A judge that reasons first would put neither Yes nor No at the start. */
async function withoutReasoning(policy: Policy, prompt: string | Message[]): Promise<Prompt> {
  if (typeof prompt === 'string' || !('tokenizer' in policy)) return prompt;
  const tokenizer = policy.tokenizer as Tokenizer;
  const text = await tokenizer.renderInput(prompt, { templateArgs: { enable_thinking: false } });
  const closing = opensReasoning(text) ? `\n${REASONING_CLOSE}\n\n` : '';
  return tokenizer.encodeInput(text + closing, { addSpecialTokens: false });
}

/** A model's grade of the completion, from 0 to 1. */
export const judge = defineBuiltIn({
  name: 'judge',
  version: 2,
  options: JUDGE_OPTIONS,
  folder: 'model',
  operational: ['model', 'revision', 'timeoutMs'],
  create(options: JudgeOptions): Environment<unknown> {
    checkJudgeOptions(options);
    const {
      model,
      revision,
      method,
      scale,
      maxTokens = 512,
      temperature = 0,
      seed = 0,
      timeoutMs = 600_000,
    } = options;
    const shared =
      model === undefined
        ? undefined
        : new SharedModel('the judge', { model, revision, head: 'tokens' }, async (folder) =>
            (await import('../../../engine/engine.js')).Engine.load(folder),
          );
    return {
      mainThread: true,
      timeoutMs,
      setUp: () => shared?.open(),
      tearDown: () => shared?.close(),
      describe: () => shared?.describe() ?? {},
      async reward(input) {
        if (isAllReasoning(input)) return 0;
        const engine = await shared?.get();
        const policy = engine ?? (options.policy as Policy);
        const content = question(options, input);
        const chat = options.chat ?? engine?.tokenizer.hasChatTemplate ?? true;
        const prompt = chat ? [{ role: 'user', content }] : `${content}\n\nReply:`;
        const { signal } = input;
        if (method === 'probability')
          return probabilityOfYes(policy, await withoutReasoning(policy, prompt), signal);
        return generatedVerdict(policy, { prompt, maxTokens, temperature, seed, signal }, scale);
      },
    };
  },
  checkAnswer: (answer, { template = '' }) =>
    answer == null && namesIn(template).includes('answer')
      ? "a value for the template's {{answer}}"
      : undefined,
  checkRow(row, { template = '' }) {
    const missing = namesIn(template).find((name) => name.startsWith('task.') && columnOf(row, name) == null);
    return (
      missing &&
      `${missing.slice('task.'.length)}: expected a value for the template's {{${missing}}}, got none`
    );
  },
});
