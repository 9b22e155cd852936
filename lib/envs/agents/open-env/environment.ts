import { invalid } from '../../../core/errors.js';
import type { Message } from '../../../core/policy.js';
import { isRow, type Row } from '../../../text/record.js';
import { defineBuiltIn } from '../../built-in.js';
import { asMessages, type InteractiveEnvironment } from '../../define.js';
import { problemOf } from '../rows.js';
import { type Attempt, chooseDialect, type Dialect, listedTools } from './actions.js';
import { chooseWriter } from './observations.js';
import { checkOptions, fieldsOf, OPTION_NAMES, type OpenEnvOptions, resetArguments } from './options.js';
import { Pool } from './pool.js';
import { Server } from './server.js';
import { type OpenEnvState, type Result, Sessions } from './sessions.js';

/** An environment that an OpenEnv server runs. */
export const openEnv = defineBuiltIn({
  name: 'open-env',
  version: 2,
  options: OPTION_NAMES,
  operational: ['url', 'tokenVariable', 'connections', 'capacityWaitMs', 'timeoutMs'],
  create,
  checkRow: (row, { resetFields }) => problemOf(() => fieldsOf(row, resetFields)),
});

function create(given: OpenEnvOptions): InteractiveEnvironment<unknown, OpenEnvState> {
  const server = new Server(given.url, given.tokenVariable);
  const options = checkOptions(given);
  const { connections, capacityWaitMs, penalty } = options;
  const write = chooseWriter(options.observation);
  const rejection = (reason: string): Result => ({
    text: `Error: ${reason}`,
    reward: 0 - penalty,
    done: false,
  });
  const pool = new Pool(server, { connections, capacityWaitMs });
  const rejections = ['VALIDATION_ERROR', ...(options.tolerateStepErrors ? ['EXECUTION_ERROR'] : [])];
  const sessions = new Sessions(server, pool, rejections, (reply) =>
    'code' in reply
      ? rejection(reply.message)
      : { text: write(reply.observation), reward: reply.reward, done: reply.done },
  );
  let dialect: Dialect;
  let tools: object[] | undefined;

  /** One result for each attempt, up to the one that ends the episode. */
  async function attempt(from: OpenEnvState, attempts: Attempt[], signal: AbortSignal) {
    let state = from;
    const results: Result[] = [];
    for (const action of attempts) {
      const taken =
        typeof action === 'string'
          ? { state, result: rejection(action) }
          : await sessions.act(state, action, signal);
      state = taken.state;
      results.push(taken.result);
      if (taken.result.done) break;
    }
    return {
      state,
      texts: results.map(({ text }) => text),
      reward: results.reduce((sum, { reward }) => sum + reward, 0),
      done: results.some(({ done }) => done),
    };
  }

  return {
    mainThread: true,
    maxEpisodes: connections,
    maxTurns: options.maxTurns,
    timeoutMs: options.timeoutMs,

    async setUp() {
      dialect = chooseDialect(options.action, options.field, await server.actionSchema());
      if (!('tools' in dialect)) return;
      tools =
        dialect.tools === 'listed'
          ? listedTools((await pool.ask({ type: 'list_tools' })).tools)
          : dialect.tools;
    },

    async reset({ task, prompt, seed, signal }) {
      const conversation = prompt === undefined ? [] : asMessages(prompt);
      const { state, result } = await sessions.start(resetArguments(options, task as Row, seed), signal);
      const messages = withUserText(conversation, [
        options.instructions ?? dialect.instructions,
        result.text,
      ]);
      return { state, messages, tools };
    },

    async step({ task, state, text, startsInReasoning, toolCalls, finishReason, signal }) {
      if ('fromTurn' in dialect) {
        const action = dialect.fromTurn({ text, startsInReasoning, toolCalls, task: task as Row });
        if (typeof action !== 'string' && !isRow(action))
          throw invalid("action's result", 'an object or a string', action, 'INVALID_ENVIRONMENT');
        const { texts, ...rest } = await attempt(state, [action], signal);
        return { ...rest, messages: [{ role: 'user', content: texts[0] }] };
      }
      if (toolCalls.length === 0) return { done: true, truncated: finishReason === 'length', reward: 0 };
      const { fromCall } = dialect;
      const { texts, ...rest } = await attempt(
        state,
        toolCalls.map((call) => call.error ?? fromCall(call)),
        signal,
      );
      const messages = texts.map((content, i) => ({
        role: 'tool',
        tool_call_id: toolCalls[i].id,
        name: toolCalls[i].name,
        content,
      }));
      return { ...rest, messages };
    },

    release: ({ state }) => sessions.release(state),
    tearDown: () => pool.closeIdle(),
  };
}

/** Joined to a last message of the user's, since many templates refuse two in a row. */
function withUserText(conversation: Message[], texts: string[]): Message[] {
  const last = conversation.at(-1);
  const joins = last?.role === 'user' && typeof last.content === 'string';
  const content = [joins ? last.content : '', ...texts].filter(Boolean).join('\n\n');
  return joins ? conversation.with(-1, { ...last, content }) : [...conversation, { role: 'user', content }];
}
