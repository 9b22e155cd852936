import * as check from '../../core/check.js';
import { invalid, messageOf } from '../../core/errors.js';
import type { Message } from '../../core/policy.js';
import {
  asMessages,
  defineEnvironment,
  ENVIRONMENT_OPTIONS,
  type InteractiveEnvironment,
  type ToolCall,
} from '../define.js';
import { type ArgumentCheck, compileSchema } from './schema.js';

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

const OPTIONS = [
  'tools',
  'system',
  'maxResultChars',
  'maxCalls',
  ...ENVIRONMENT_OPTIONS.filter((name) => name !== 'step'),
] as const;

/** An agent's loop: each turn's calls run together and are answered, and a turn without any is the last. */
export function withTools<Task = Record<string, unknown>, State = Record<string, unknown>>(
  options: ToolsOptions<Task, State>,
): InteractiveEnvironment<Task, State> {
  const {
    tools,
    system,
    maxResultChars = 4000,
    maxCalls = 16,
    ...settings
  } = check.options('withTools', options, OPTIONS);
  if (settings.reset !== undefined && typeof settings.reset !== 'function')
    throw invalid('reset', 'a function', settings.reset);
  const byName = checkTools(tools);
  check.integer('maxResultChars', maxResultChars, 1);
  check.integer('maxCalls', maxCalls, 1);
  if (system !== undefined) check.string('system', system);
  const schemas = [...byName].map(([name, { description, parameters = NO_PARAMETERS }]) => ({
    type: 'function',
    function: { name, description, parameters },
  }));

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
      const own = check.options('the result of reset', (await settings.reset?.(input)) ?? {}, [
        'state',
        'messages',
      ]);
      const messages = asMessages(own.messages ?? input.prompt);
      if (system !== undefined && messages[0].role !== 'system') {
        messages.unshift({ role: 'system', content: system });
      }
      return { state: own.state ?? ({} as State), messages, tools: schemas };
    },
    async step({ task, state, toolCalls, finishReason, signal }) {
      if (toolCalls.length === 0) return { done: true, truncated: finishReason === 'length' };
      const replies = toolCalls.map(async (call, i): Promise<Message> => {
        const result =
          i < maxCalls
            ? await answer(call, { task, state, signal })
            : `Error: at most ${maxCalls} calls in a turn`;
        return {
          role: 'tool',
          tool_call_id: call.id,
          name: call.name,
          content: shorten(result, maxResultChars),
        };
      });
      return { messages: await Promise.all(replies) };
    },
  });
}

const NO_PARAMETERS = { type: 'object', properties: {} };

/** A CoppiceError is a fault of the machinery, which must spoil the episode and not teach the policy. */
function isFault(error: unknown): boolean {
  return error instanceof Error && error.name === 'CoppiceError';
}

function checkTools<Task, State>(tools: ToolsOptions<Task, State>['tools']): Map<string, Tool<Task, State>> {
  const entries = check.isList(tools) ? [] : Object.entries(tools ?? {});
  if (entries.length === 0) throw invalid('tools', 'an object with a tool under each name', tools);
  for (const [name, tool] of entries) {
    check.options(`tools.${name}`, tool, ['description', 'parameters', 'run']);
    check.string(`tools.${name}.description`, tool.description);
    if (typeof tool.run !== 'function') throw invalid(`tools.${name}.run`, 'a function', tool.run);
  }
  return new Map(entries);
}

/** Keeps both ends: an error's cause is usually at the last. */
function shorten(text: string, limit: number): string {
  if (text.length <= limit) return text;
  const head = Math.ceil(limit / 2);
  const parts = [text.slice(0, head), `[${text.length - limit} characters left out]`];
  return Buffer.from([...parts, text.slice(text.length - limit + head)].join('\n')).toString();
}
