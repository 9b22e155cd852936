// A sequence classifier scores the conversation.

import { invalid } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import * as s from '../../core/schema.js';
import { type Classifier, loadClassifier } from '../../engine/classifier.js';
import { numericsFields } from '../../engine/numerics.js';
import type { DeviceOption } from '../../kernels/device.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { defineBuiltIn, type Factory } from '../built-in.js';
import type { RewardInput } from '../define.js';
import { TIMEOUT_MS } from '../define.js';
import { shareModel } from '../models.js';
import { isAllReasoning } from '../reasoning.js';
import { badField } from '../rows.js';
import { areInText, assistantMessage } from '../tools/tool-calls.js';

const REWARD_MODEL = {
  /** A hub id or a folder. */
  model: s.string,
  /** A branch, tag or commit. */
  revision: s.nullish(s.string),
  /** Its name or index. Needed when the model has several. */
  label: s.nullish(s.union([s.string, s.integer(0)], "a label's name or index")),
  /** Default 'logit'. 'probability' is the sigmoid of a single logit, and the softmax of several. */
  output: s.optional(s.oneOf(['logit', 'probability']), 'logit'),
  /** Show it a conversation, not the prompt and the completion joined. Default: if it has a chat template. */
  chat: s.optional(s.boolean),
  /** As for `Engine.load`. */
  device: s.optional(s.custom<DeviceOption>("a device, such as 'cpu'", (name) => typeof name === 'string')),
  cacheBytes: s.optional(s.number(1, Number.MAX_SAFE_INTEGER)),
  ...numericsFields,
  /** Default 600,000, since calls wait for the model together. */
  timeoutMs: s.optional(TIMEOUT_MS, 600_000),
};

export type RewardModelOptions = s.InputOf<typeof REWARD_MODEL>;

/** The score that a sequence classifier gives the prompt and the completion. */
export const rewardModel: Factory<RewardModelOptions> = defineBuiltIn({
  name: 'reward-model',
  version: 2,
  options: REWARD_MODEL,
  operational: ['model', 'revision', 'device', 'cacheBytes', 'timeoutMs'],
  folder: 'model',
  create(options) {
    const { model: name, revision, label, output, chat, timeoutMs } = options;
    const source = { name, revision: revision ?? undefined, head: 'labels' } as const;
    const { get, ...lifetime } = shareModel('the reward model', source, (folder) => load(folder, options));
    return {
      mainThread: true,
      timeoutMs,
      ...lifetime,
      async reward(input) {
        const hasNoReply = isAllReasoning(input);
        if (hasNoReply && output === 'probability') return 0;
        const classifier = await get();
        const { tokenizer, labels } = classifier;
        const shown = hasNoReply ? withEmptyReply(input) : input;
        const ids = await encode(shown, tokenizer, chat ?? tokenizer.hasChatTemplate);
        const logits = await classifier.logits(ids, input.signal);
        const chosen = logits[findLabel(label, labels)];
        // Among negative logits a plain 0 would pay for never answering.
        if (output === 'logit') return hasNoReply ? Math.min(chosen, 0) : chosen;
        const rivals = logits.length === 1 ? [chosen, 0] : Array.from(logits);
        return 1 / rivals.reduce((sum, logit) => sum + Math.exp(logit - chosen), 0);
      },
    };
  },
});

async function load(folder: string, options: RewardModelOptions): Promise<Classifier> {
  const { device, cacheBytes, precision, kvDtype } = options;
  const loaded = await loadClassifier(folder, { device, cacheBytes, precision, kvDtype });
  const { labels, tokenizer } = loaded;
  try {
    findLabel(options.label, labels);
    if (!options.chat || tokenizer.hasChatTemplate) return loaded;
    throw invalid('chat', `false, since ${options.model} has no chat template`, true);
  } catch (error) {
    await loaded.close();
    throw error;
  }
}

function findLabel(label: RewardModelOptions['label'], labels: readonly string[]): number {
  const index = typeof label === 'string' ? labels.indexOf(label) : (label ?? (labels.length === 1 ? 0 : -1));
  if (index >= 0 && index < labels.length) return index;
  throw invalid('label', `one of ${labels.join(', ')}, or its index`, label);
}

function withEmptyReply(input: RewardInput<unknown>): RewardInput<unknown> {
  const turns = input.turns?.map((turn) => (turn === input.turns?.at(-1) ? { ...turn, text: '' } : turn));
  return { ...input, text: '', turns };
}

/** The classifier has its own tokenizer, so it reads text. */
function encode(input: RewardInput<unknown>, tokenizer: Tokenizer, chat: boolean): Promise<number[]> {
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
  throw badField('prompt', 'text or messages for the reward model to read', prompt);
}
