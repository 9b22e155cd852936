import { messageOf } from '../../core/errors.js';
import type { Message } from '../../core/policy.js';
import * as s from '../../core/schema.js';
import {
  asMessages,
  defineEnvironment,
  ENVIRONMENT_FIELDS,
  type Environment,
  type InteractiveEnvironment,
  type ToolCall,
} from '../define.js';
import { type ArgumentCheck, compileSchema, NO_PARAMETERS, toolSchema } from './schema.js';

export interface ToolContext<Task, State> {
  task: Task;
  /** The episode's own, from `reset`, else an empty object. Changes made to it are kept. */
  state: State;
  signal: AbortSignal;
}

export interface Tool<Task = Record<string, unknown>, State = Record<string, unknown>> {
  description: string;
  /** The JSON schema of its arguments. Default: none. */
  parameters?: Readonly<Record<string, unknown>>;
  /** The policy is shown a string as it is, anything else as JSON, and a throw as an error. */
  run(args: Record<string, unknown>, context: ToolContext<Task, State>): unknown;
}

export interface ToolsOptions<Task = Record<string, unknown>, State = Record<string, unknown>>
  extends Omit<InteractiveEnvironment<Task, State>, 'step'> {
  tools: Readonly<Record<string, Tool<Task, State>>>;
  /** Put before a prompt that has no system message. */
  system?: string;
  /** Longer results lose their middle. Default 4,000. */
  maxResultChars?: number;
  /** Of one turn. Those beyond it are answered with an error. Default 16. */
  maxCalls?: number;
}

const TOOL = s.options({ description: s.string, parameters: s.optional(s.unknown()), run: s.callback() });
const OPTIONS = s.options({
  tools: s.pipe(
    s.record(TOOL),
    s.check((tools) => Object.keys(tools).length > 0, 'a tool under each name'),
  ),
  system: s.optional(s.string),
  maxResultChars: s.optional(s.count),
  maxCalls: s.optional(s.count),
  ...ENVIRONMENT_FIELDS,
});
const RESET_RESULT = s.options({ state: s.optional(s.unknown()), messages: s.optional(s.unknown()) });

/** An agent's loop: each turn's calls run together and are answered, and a turn without any is the last. */
export function withTools<Task = Record<string, unknown>, State = Record<string, unknown>>(
  options: ToolsOptions<Task, State>,
): InteractiveEnvironment<Task, State> {
  s.parse('withTools', OPTIONS, options);
  const { tools, system, maxResultChars = 4000, maxCalls = 16, ...settings } = options;
  const byName = new Map(Object.entries(tools));
  const schemas = [...byName].map(([name, tool]) =>
    toolSchema(name, tool.description, tool.parameters === undefined ? NO_PARAMETERS : tool.parameters),
  );
  const checks = new Map<string, ArgumentCheck>();

  async function answer(call: ToolCall, context: ToolContext<Task, State>): Promise<string> {
    if (call.error !== undefined) return `Error: ${call.error}`;
    const tool = byName.get(call.name);
    if (!tool)
      return `Error: there is no tool '${call.name}'. The tools are: ${[...byName.keys()].join(', ')}`;
    const problem = checks.get(call.name)?.(call.arguments);
    if (problem) return `Error: ${problem}`;
    try {
      const result = await tool.run(call.arguments, context);
      return typeof result === 'string' ? result : (JSON.stringify(result) ?? '');
    } catch (error) {
      if (isFault(error)) throw error;
      return `Error: ${messageOf(error)}`;
    }
  }

  return defineEnvironment<Task, State>({
    ...settings,
    async setUp() {
      for (const [name, { parameters }] of byName) {
        if (parameters) checks.set(name, await compileSchema(parameters));
      }
      await settings.setUp?.();
    },
    async reset(input) {
      const own = (await settings.reset?.(input)) ?? {};
      s.parse('the result of reset', RESET_RESULT, own);
      const messages = asMessages(own.messages ?? input.prompt);
      if (system !== undefined && messages[0].role !== 'system') {
        messages.unshift({ role: 'system', content: system });
      }
      return { state: own.state ?? ({} as State), messages, tools: schemas };
    },
    async step({ task, state, toolCalls, finishReason, signal }) {
      if (toolCalls.length === 0) return { done: true, truncated: finishReason === 'length' };
      const replies = toolCalls.map(async (call, i): Promise<Message> => {
        const isAllowed = i < maxCalls;
        const result = isAllowed
          ? await answer(call, { task, state, signal })
          : `Error: at most ${maxCalls} calls in a turn`;
        return toolMessage(call, shorten(result, maxResultChars));
      });
      return { messages: await Promise.all(replies) };
    },
  });
}

/** A CoppiceError is a fault of the machinery, which must spoil the episode and not teach the policy. */
function isFault(error: unknown): boolean {
  return error instanceof Error && error.name === 'CoppiceError';
}

export function toolMessage({ id, name }: ToolCall, content: string): Message {
  return { role: 'tool', tool_call_id: id, name, content };
}

/** A tool whose one argument is a text. */
export function textTool(
  description: string,
  [name, about]: [name: string, description: string],
  run: (text: string, signal: AbortSignal) => unknown,
): Tool<unknown> {
  return {
    description,
    parameters: {
      type: 'object',
      properties: { [name]: { type: 'string', description: about } },
      required: [name],
    },
    run: (args, { signal }) => run(args[name] as string, signal),
  };
}

/** A turn that still calls a tool was cut off by a limit. It is no answer, whatever its arguments hold. */
export function scoreLastTurn({ reward }: Environment<unknown>): InteractiveEnvironment<unknown>['reward'] {
  return (input) => (input.turns.at(-1)?.toolCalls.length ? 0 : reward(input));
}

/** Keeps both ends: an error's cause is usually at the last. */
function shorten(text: string, limit: number): string {
  if (text.length <= limit) return text;
  const head = Math.ceil(limit / 2);
  const parts = [text.slice(0, head), `[${text.length - limit} characters left out]`];
  return Buffer.from([...parts, text.slice(text.length - limit + head)].join('\n')).toString();
}
