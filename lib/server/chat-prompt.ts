// From OpenAI's messages to ids.

import { z } from 'zod';
import { invalid } from '../core/errors.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { renderWithTools } from '../rollout/dialogue.js';
import { normalizeMessages, normalizeTools, withCallsInContent } from '../text/messages.js';
import { isRow } from '../text/record.js';
import { jsonObject } from './schema.js';

export interface Tool {
  function: { name: string; parameters?: object; strict?: boolean | null };
}

/** Not parsed: that would reorder its keys, which the template writes out. */
const tool = z.custom<Tool>(
  (value) => isRow(value) && isRow(value.function) && typeof value.function.name === 'string',
  '{ type: "function", function: { name, ... } }',
);

const MAX_TOOLS = 4096;

export const chatFields = {
  messages: z
    .custom(Array.isArray, 'a list of messages')
    .transform((list) => normalizeMessages(list, 'messages')),
  tools: z.array(tool).max(MAX_TOOLS, `at most ${MAX_TOOLS} tools`).optional(),
  chat_template_kwargs: jsonObject.optional(),
  add_generation_prompt: z.boolean().optional(),
  continue_final_message: z.boolean().optional(),
  add_special_tokens: z.boolean().optional(),
};

type Chat = z.infer<z.ZodObject<typeof chatFields>>;

/** Where a message that is to be continued ends. */
const MARK = 'coppice0end0mark';

/** `unchecked` is that of `Tokenizer.encodeInput`. */
export async function chatIds(tokenizer: Tokenizer, chat: Chat, unchecked?: number): Promise<number[]> {
  const { continue_final_message: continues = false, add_generation_prompt = !continues } = chat;
  if (continues && add_generation_prompt) {
    throw invalid('add_generation_prompt', 'false, since continue_final_message is set', true);
  }
  const { messages } = chat;
  const last = messages.at(-1);
  if (continues && last) last.content += MARK;
  const options = {
    tools: normalizeTools(chat.tools, 'tools'),
    templateArgs: chat.chat_template_kwargs,
    addGenerationPrompt: add_generation_prompt,
  };
  const text = await renderWithTools(tokenizer, messages, options, withCallsInContent);
  const end = continues ? text.lastIndexOf(MARK) : text.length;
  if (end < 0) throw invalid('continue_final_message', 'false, since the template drops that message', true);
  // The template writes the BOS itself.
  return tokenizer.encodeInput(
    text.slice(0, end),
    { addSpecialTokens: chat.add_special_tokens ?? false },
    unchecked,
  );
}
