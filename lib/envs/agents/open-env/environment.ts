import { invalid } from '../../../core/errors.js';
import type { Message } from '../../../core/policy.js';
import { isRow, type Row } from '../../../text/record.js';
import { defineBuiltIn, type Factory } from '../../built-in.js';
import { asMessages, type InteractiveEnvironment } from '../../define.js';
import { badField, findProblem, rowField } from '../../rows.js';
import { toolMessage } from '../../tools/with-tools.js';
import { Server } from './client.js';
import { type Attempt, chooseDialect, chooseWriter, type Dialect, listedTools } from './dialects.js';
import { checkOpenEnv, OPEN_ENV, type OpenEnvOptions, type OpenEnvSettings } from './options.js';
import { type OpenEnvState, Sessions } from './sessions.js';

/** An environment that an OpenEnv server runs. */
export const openEnv: Factory<OpenEnvOptions, InteractiveEnvironment<unknown, OpenEnvState>> = defineBuiltIn({
  name: 'open-env',
  version: 2,
  options: OPEN_ENV,
  operational: ['url', 'tokenVariable', 'connections', 'capacityWaitMs', 'timeoutMs'],
  create,
  checkRow: (row, { resetFields }) => findProblem(() => pickFields(row, resetFields)),
});

function create(options: OpenEnvSettings): InteractiveEnvironment<unknown, OpenEnvState> {
  checkOpenEnv(options);
  const server = new Server(options);
  const write = chooseWriter(options.observation);
  const reject = (why: string) => ({ text: `Error: ${why}`, reward: 0 - options.penalty, done: false });
  const sessions = new Sessions(server, options, (reply) =>
    'code' in reply
      ? reject(reply.message)
      : { text: write(reply.observation), reward: reply.reward, done: reply.done },
  );
  let dialect: Dialect;
  let tools: object[] | undefined;

  /** Takes the actions in order, up to the one that ends the episode. `toMessage` shows the result of each. */
  async function attempt(
    from: OpenEnvState,
    actions: Attempt[],
    signal: AbortSignal,
    toMessage: (content: string, index: number) => Message,
  ) {
    const step = { state: from, messages: [] as Message[], reward: 0, done: false };
    for (const [i, action] of actions.entries()) {
      const { state, result } =
        typeof action === 'string'
          ? { state: step.state, result: reject(action) }
          : await sessions.act(step.state, action, signal);
      step.messages.push(toMessage(result.text, i));
      Object.assign(step, { state, reward: step.reward + result.reward, done: result.done });
      if (step.done) break;
    }
    return step;
  }

  return {
    mainThread: true,
    maxEpisodes: options.connections,
    maxTurns: options.maxTurns,
    timeoutMs: options.timeoutMs,

    async setUp() {
      dialect = chooseDialect(options, await server.actionSchema());
      if (!('tools' in dialect)) return;
      const listTools = async () => listedTools((await sessions.ask({ type: 'list_tools' })).tools);
      tools = dialect.tools === 'listed' ? await listTools() : dialect.tools;
    },

    async reset({ task, prompt, seed, signal }) {
      const conversation = prompt === undefined ? [] : asMessages(prompt);
      const { state, result } = await sessions.start(resetArguments(options, task as Row, seed), signal);
      const { instructions = dialect.instructions } = options;
      return { state, messages: withUserText(conversation, [instructions, result.text]), tools };
    },

    async step({ task, state, text, startsInReasoning, toolCalls, finishReason, signal }) {
      if ('fromTurn' in dialect) {
        const action = dialect.fromTurn({ text, startsInReasoning, toolCalls, task: task as Row });
        if (typeof action !== 'string' && !isRow(action)) {
          throw invalid("action's result", 'an object or a string', action, 'INVALID_ENVIRONMENT');
        }
        return attempt(state, [action], signal, (content) => ({ role: 'user', content }));
      }
      if (toolCalls.length === 0) return { done: true, truncated: finishReason === 'length', reward: 0 };
      const { fromCall } = dialect;
      const actions = toolCalls.map((call) => call.error ?? fromCall(call));
      return attempt(state, actions, signal, (content, i) => toolMessage(toolCalls[i], content));
    },

    release: ({ state }) => sessions.release(state.session),
    tearDown: () => sessions.releaseAll(),
  };
}

function resetArguments({ reset = {}, resetFields }: OpenEnvSettings, task: Row, seed: number): Row {
  const given = typeof reset === 'function' ? reset({ task, seed }) : reset;
  if (!isRow(given)) throw invalid("reset's result", 'an object', given, 'INVALID_ENVIRONMENT');
  return { seed, ...given, ...pickFields(task, resetFields) };
}

function pickFields(row: Row, names: readonly string[] = []): Row {
  const missing = names.find((name) => rowField(row, name) === undefined);
  if (missing === undefined) return Object.fromEntries(names.map((name) => [name, rowField(row, name)]));
  throw badField(`field '${missing}'`, 'a value, since resetFields names it', undefined);
}

/** Joined to a last message of the user's, since many templates refuse two in a row. */
function withUserText(conversation: Message[], texts: (string | undefined)[]): Message[] {
  const last = conversation.at(-1);
  const joins = last?.role === 'user' && typeof last.content === 'string';
  const content = [joins ? last.content : '', ...texts].filter(Boolean).join('\n\n');
  return joins ? conversation.with(-1, { ...last, content }) : [...conversation, { role: 'user', content }];
}
