import { CoppiceError, messageOf } from '../core/errors.js';
import { type ArgumentCheck, compileSchema } from '../envs/tools/schema.js';
import { lengthBeforeCalls, parseToolCalls, withoutToolCalls } from '../envs/tools/tool-calls.js';
import type { Tool } from './chat-prompt.js';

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
      throw new CoppiceError('INVALID_ARGUMENT', message, { cause });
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
    const news = content.slice(this.#sent);
    this.#sent += news.length;
    return news;
  }
}
