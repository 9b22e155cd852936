import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import type { Classifier, ClassifierOptions } from '../../engine/classifier.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { defineBuiltIn } from '../built-in.js';
import type { Environment, RewardInput } from '../define.js';
import { isAllReasoning } from '../reasoning.js';
import { areInText, assistantMessage } from '../tools/tool-calls.js';
import { SharedModel } from './shared-model.js';

const OUTPUTS = ['logit', 'probability'] as const;

export interface RewardModelOptions extends ClassifierOptions {
  /** A hub id or a folder. */
  model: string;
  /** Its name or index. Needed when the model has several. */
  label?: string | number;
  /** Default 'logit'. 'probability' is the sigmoid of a single logit, and the softmax of several. */
  output?: (typeof OUTPUTS)[number];
  /** Show it a conversation, not the prompt and the completion joined. Default: if it has a chat template. */
  chat?: boolean;
  /** Default 600,000, since calls wait for the model together. */
  timeoutMs?: number;
}

/** The score that a sequence classifier gives the prompt and the completion. */
export const rewardModel = defineBuiltIn({
  name: 'reward-model',
  version: 2,
  options: ['model', 'revision', 'label', 'output', 'chat', 'device', 'cacheBytes', 'timeoutMs'],
  folder: 'model',
  operational: ['model', 'revision', 'device', 'cacheBytes', 'timeoutMs'],
  create(options: RewardModelOptions): Environment<unknown> {
    const { model, revision, label, output = 'logit', chat, cacheBytes, timeoutMs = 600_000 } = options;
    check.string('model', model);
    check.oneOf('output', output, OUTPUTS);
    if (chat !== undefined) check.boolean('chat', chat);
    if (cacheBytes !== undefined) check.finite('cacheBytes', cacheBytes, 1, Number.MAX_SAFE_INTEGER);
    const shared = new SharedModel('the reward model', { model, revision, head: 'labels' }, (folder) =>
      load(folder, options),
    );
    return {
      mainThread: true,
      timeoutMs,
      setUp: () => shared.open(),
      tearDown: () => shared.close(),
      describe: () => shared.describe(),
      async reward(input) {
        const hasNoReply = isAllReasoning(input);
        if (hasNoReply && output === 'probability') return 0;
        const classifier = await shared.get();
        const { tokenizer, labels } = classifier;
        const ids = await idsOf(
          hasNoReply ? withEmptyReply(input) : input,
          tokenizer,
          chat ?? tokenizer.hasChatTemplate,
        );
        const logits = await classifier.logits(ids, input.signal);
        const chosen = logits[indexOf(label, labels)];
        // Among negative logits a plain 0 would pay for never answering.
        if (output === 'logit') return hasNoReply ? Math.min(chosen, 0) : chosen;
        const rivals = logits.length === 1 ? [chosen, 0] : Array.from(logits);
        return 1 / rivals.reduce((sum, logit) => sum + Math.exp(logit - chosen), 0);
      },
    };
  },
});

async function load(folder: string, options: RewardModelOptions): Promise<Classifier> {
  const { Classifier } = await import('../../engine/classifier.js');
  const classifier = await Classifier.load(folder, { ...options, revision: undefined });
  try {
    indexOf(options.label, classifier.labels);
    if (options.chat && !classifier.tokenizer.hasChatTemplate)
      throw invalid('chat', `false, since ${options.model} has no chat template`, true);
    return classifier;
  } catch (error) {
    await classifier.close();
    throw error;
  }
}

function indexOf(label: RewardModelOptions['label'], labels: readonly string[]): number {
  const index = typeof label === 'string' ? labels.indexOf(label) : (label ?? (labels.length === 1 ? 0 : -1));
  if (Number.isInteger(index) && index >= 0 && index < labels.length) return index;
  throw invalid('label', `one of ${labels.join(', ')}, or its index`, label);
}

function withEmptyReply(input: RewardInput<unknown>): RewardInput<unknown> {
  const turns = input.turns?.map((turn) => (turn === input.turns?.at(-1) ? { ...turn, text: '' } : turn));
  return { ...input, text: '', turns };
}

/** The classifier has its own tokenizer, so it reads text. */
function idsOf(input: RewardInput<unknown>, tokenizer: Tokenizer, chat: boolean): Promise<number[]> {
  const prompt = input.opening ?? input.prompt;
  const turns = input.turns?.length ? input.turns : [{ text: input.text, toolCalls: [], messages: [] }];
  const messages = [
    ...toMessages(prompt),
    ...turns.flatMap(({ text, toolCalls = [], messages }, i) => [
      assistantMessage(text, areInText(text, toolCalls) ? [] : toolCalls),
      ...(i < turns.length - 1 ? toMessages(messages) : []),
    ]),
  ];
  if (chat) return tokenizer.chatInput(messages, { addGenerationPrompt: false });
  const separator = typeof prompt === 'string' ? '' : '\n\n';
  return tokenizer.encodeInput(messages.map(({ content }) => content ?? '').join(separator));
}

function toMessages(prompt: Prompt | undefined): readonly Message[] {
  if (typeof prompt === 'string') return [{ role: 'user', content: prompt }];
  if (prompt && typeof prompt[0] !== 'number') return prompt as readonly Message[];
  throw invalid('prompt', 'text or messages for the reward model to read', prompt, 'INVALID_INPUT');
}
