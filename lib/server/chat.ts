// From OpenAI's messages to ids, and from a choice's text to its content and tool calls.
import { badOptions, invalid, messageOf } from '../core/errors.js';
import * as s from '../core/schema.js';
import { type ArgumentCheck, compileSchema } from '../envs/tools/schema.js';
import { lengthBeforeCalls, parseToolCalls, withoutToolCalls } from '../envs/tools/tool-calls.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { renderWithTools } from '../rollout/dialogue.js';
import { normalizeMessages, normalizeTools, withCallsInContent } from '../text/messages.js';
import { flag } from './fields.js';

export interface Tool {
  function: { name: string; parameters?: object; strict?: boolean | null };
}

/** Not parsed: that would reorder its keys, which the template writes out. */
const tool = s.custom<Tool>(
  '{ type: "function", function: { name, ... } }',
  (value) => s.isObject(value) && s.isObject(value.function) && typeof value.function.name === 'string',
);

const MAX_TOOLS = 4096;
const fewEnough = s.check((tools: Tool[]) => tools.length <= MAX_TOOLS, `at most ${MAX_TOOLS} tools`);

export const chatFields = {
  messages: s.pipe(
    s.custom('a list of messages', Array.isArray),
    s.transform((list) => normalizeMessages(list, 'messages')),
  ),
  tools: s.optional(s.pipe(s.list(tool), fewEnough)),
  chat_template_kwargs: s.optional(s.object),
  add_generation_prompt: flag,
  continue_final_message: flag,
  add_special_tokens: flag,
};

type Chat = s.OutputOf<typeof chatFields>;

/** Where a message that is to be continued ends. */
const MARK = 'coppice0end0mark';

/** A text of up to `unchecked` characters is tokenized even if it cannot fit the context. */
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
  const addSpecialTokens = chat.add_special_tokens ?? false;
  return tokenizer.encodeInput(text.slice(0, end), { addSpecialTokens }, unchecked);
}

export interface ToolRules {
  tools: readonly Tool[];
  /** For the tools that are `strict`, by name. */
  checks: ReadonlyMap<string, ArgumentCheck>;
  maxCalls: number;
  /** Makes the ids of the calls unique in their conversation. */
  turn: number;
  /** The prompt leaves the reasoning open. */
  startsInReasoning: boolean;
}

export async function strictChecks(tools: readonly Tool[]): Promise<ToolRules['checks']> {
  const checks = new Map<string, ArgumentCheck>();
  for (const [i, { function: tool }] of tools.entries()) {
    if (!tool.strict) continue;
    const check = await compileSchema(tool.parameters ?? {}).catch((cause) => {
      const message = `tools[${i}].function.parameters: expected a JSON schema: ${messageOf(cause)}`;
      throw badOptions(message, { cause });
    });
    checks.set(tool.name, check);
  }
  return checks;
}

/** Splits one choice into content and calls. Text that may be a call waits for the end, which decides. */
export class ToolReader {
  #text = '';
  #sent = 0;

  constructor(private readonly rules: ToolRules) {}

  push(text: string, isLast: boolean): { content: string; calls: object[] } {
    this.#text += text;
    if (!isLast)
      return { content: this.#unsent(this.#text.slice(0, lengthBeforeCalls(this.#text))), calls: [] };

    const { tools, checks, maxCalls, turn, startsInReasoning } = this.rules;
    const calls = parseToolCalls(this.#text, tools, turn, startsInReasoning).slice(0, maxCalls);
    const isBroken = calls.some((call) => call.error ?? checks.get(call.name)?.(call.arguments));
    if (isBroken || calls.length === 0) return { content: this.#unsent(this.#text), calls: [] };
    return {
      content: this.#unsent(withoutToolCalls(this.#text, startsInReasoning)),
      calls: calls.map(({ id, name, arguments: args }) => ({
        id,
        type: 'function',
        function: { name, arguments: JSON.stringify(args) },
      })),
    };
  }

  #unsent(content: string): string {
    const update = content.slice(this.#sent);
    this.#sent += update.length;
    return update;
  }
}
