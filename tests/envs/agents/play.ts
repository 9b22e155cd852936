// Calls an environment's methods as a rollout would, with copies of the state.
import type { Environment, InteractiveEnvironment, ToolCall } from '../../../lib/envs/define.js';

const never = new AbortController().signal;
const completion = { tokens: new Int32Array(), finishReason: 'stop' as const, signal: never };

export function call(name: string, args: Record<string, unknown>, id = 'call-0'): ToolCall {
  return { id, name, arguments: args };
}

export function score(env: Environment<unknown>, task: { answer?: unknown }, text: string) {
  return env.reward({ ...completion, task, answer: task.answer, text });
}

export async function begin<State>(
  env: InteractiveEnvironment<unknown, State>,
  task: { prompt?: string; answer?: unknown; [field: string]: unknown } = {},
  seed = 0,
) {
  const { reset, step } = env as Required<typeof env>;
  const input = { ...completion, task, answer: task.answer };
  const opening = await reset({ ...input, prompt: task.prompt, seed });
  const episodeAt = (state: State, turn: number) => ({
    opening,
    state,
    turn,
    async say(said: string | ToolCall[], signal = never) {
      const [text, toolCalls] = typeof said === 'string' ? [said, []] : ['', said];
      const state = structuredClone(this.state);
      const result = await step({ ...input, state, turn: this.turn++, text, toolCalls, signal });
      this.state = result.state ?? state;
      const replies = ((result.messages ?? []) as { content: string }[]).map(({ content }) => content);
      return { ...result, replies };
    },
    fork() {
      return episodeAt(structuredClone(this.state), this.turn);
    },
    async release() {
      await env.release?.({ task, state: this.state });
    },
  });
  return episodeAt(opening.state as State, 0);
}
