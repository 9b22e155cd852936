// A sequence classifier scores the conversation.

import { invalid } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import type * as s from '../../core/schema.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import type { Implementation } from '../built-in.js';
import type { Environment, RewardInput } from '../define.js';
import { type Classifier, type LoadedModel, type ModelLoader, shareModel } from '../models.js';
import type { REWARD_MODEL } from '../options.js';
import { isAllReasoning } from '../reasoning.js';
import { badField } from '../rows.js';
import { areInText, assistantMessage } from '../tools/tool-calls.js';

type RewardModelOptions = s.OutputOf<typeof REWARD_MODEL>;

export const rewardModel: Implementation<typeof REWARD_MODEL, Environment<unknown>> = {
  create(options, { models }) {
    const { label, output, chat } = options;
    const shared = shareModel('the reward model', () => load(models as ModelLoader, options));
    return {
      ...shared.methods,
      async reward(input) {
        const hasNoReply = isAllReasoning(input);
        if (hasNoReply && output === 'probability') return 0;
        const classifier = await shared.get();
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
};

async function load(models: ModelLoader, options: RewardModelOptions): Promise<LoadedModel<Classifier>> {
  const loaded = await models.loadClassifier(options.model, {
    ...options,
    revision: options.revision ?? undefined,
  });
  const { labels, tokenizer } = loaded.model;
  try {
    findLabel(options.label, labels);
    if (!options.chat || tokenizer.hasChatTemplate) return loaded;
    throw invalid('chat', `false, since ${options.model} has no chat template`, true);
  } catch (error) {
    await loaded.model.close();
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
