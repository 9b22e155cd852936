// A reward file written for verl or TRL, and an episode as those show it to a reward function.

import { readFile, realpath } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import pLimit from 'p-limit';
import { CoppiceError, messageOf } from '../../../core/errors.js';
import type { Message } from '../../../core/policy.js';
import * as s from '../../../core/schema.js';
import { COMMAND, defineBuiltIn, type Factory, FILE, isNames } from '../../built-in.js';
import type { Description, Environment, GroupEnvironment, Reward, RewardInput, Turn } from '../../define.js';
import { TIMEOUT_MS } from '../../define.js';
import { changedDependencies, fingerprintFiles } from '../../runtime/modules.js';
import { areInText, assistantMessage, withoutToolCalls } from '../../tools/tool-calls.js';
import type { RewardProcess } from './process.js';

interface Scored {
  name: string;
  score: number | null;
  /** The other numbers in a dict that a verl function returned. */
  extras: Record<string, number | null>;
}

interface Loaded {
  weights: Record<string, number>;
  imports: string[];
  /** One of its functions is TRL's. */
  seesGroups: boolean;
}

const PYTHON = {
  /** The reward file. */
  path: FILE,
  /** Default: `compute_score`, else the list `reward_funcs`, else the public functions with a known signature. */
  function: s.optional(s.custom<string | readonly string[]>('a name or a list of names', isNames)),
  /** The interpreter. Default: $COPPICE_PYTHON, else python3. */
  python: s.optional(COMMAND),
  /** Further keyword arguments for each function, like verl's `reward_kwargs`. */
  kwargs: s.optional(s.object, {}),
  /** Factors by function name. Default: the file's `reward_weights`, else 1. */
  weights: s.optional(s.record(s.number())),
  /** Default 60,000. */
  timeoutMs: s.optional(TIMEOUT_MS),
};

export type PythonOptions = s.InputOf<typeof PYTHON>;

/** A reward file written for verl or TRL. It is the user's own code, and runs without a sandbox. */
export const python: Factory<PythonOptions, Environment<unknown> & GroupEnvironment<unknown>> = defineBuiltIn(
  {
    name: 'python',
    version: 2,
    options: PYTHON,
    operational: ['python', 'timeoutMs'],
    file: 'path',
    create(options) {
      const path = resolve(options.path);
      // They are added to later, since only a result tells which parts there are.
      const weights: Record<string, number> = Object.assign(Object.create(null), options.weights);
      const inTurn = pLimit(1);
      let child: RewardProcess | undefined;
      let source: string | undefined;
      let description: Description | undefined;

      function failure(cause: unknown): CoppiceError {
        if (cause instanceof CoppiceError) return cause;
        return new CoppiceError('INVALID_ENVIRONMENT', `${path}: ${messageOf(cause)}`, { cause });
      }

      /** Imports the file: at first, and again after a crash or a hang. */
      async function start(signal?: AbortSignal): Promise<RewardProcess> {
        if (child?.hasEnded === false) return child;
        try {
          const current = await readFile(path, 'latin1');
          source ??= current;
          if (current !== source) throw new Error('the file has changed since it was first imported');
          const { RewardProcess } = await import('./process.js'); // and with it Node's child processes
          child = new RewardProcess(options.python ?? (process.env.COPPICE_PYTHON || 'python3'));
          const functions = options.function === undefined ? null : [options.function].flat();
          const loaded = await child.request<Loaded>({ path, functions, kwargs: options.kwargs }, signal);

          const dependencies = await fingerprintFiles(loaded.imports, dirname(await realpath(path)));
          const scoresBy = loaded.seesGroups ? 'rewardGroup' : 'reward';
          description ??= { dependencies, readsTranscript: true, scoresBy };
          const [changed] = changedDependencies(description.dependencies ?? {}, dependencies);
          if (changed) throw new Error(`${changed} has changed since it was first imported`);

          s.parse('weights', s.options(s.unchecked(...Object.keys(loaded.weights))), options.weights ?? {});
          Object.assign(weights, loaded.weights, options.weights);
          return child;
        } catch (cause) {
          child?.end();
          throw failure(cause);
        }
      }

      async function score(episodes: readonly RewardInput<unknown>[], signal: AbortSignal) {
        const results = await (await start(signal))
          .request<(Scored | { error: string })[][]>({ samples: episodes.map(toSample) }, signal)
          .catch((cause) => Promise.reject(failure(cause)));
        return results.map((ofSample) => {
          const failed = ofSample.find((result) => 'error' in result);
          return failed ? failure(failed.error) : toReward(ofSample as Scored[], weights);
        });
      }

      return {
        weights,
        timeoutMs: options.timeoutMs,
        setUp: async () => void (await inTurn(start)),
        describe: () => description ?? {},
        async reward(input) {
          const [reward] = await inTurn(score, [input], input.signal);
          if (reward instanceof Error) throw reward;
          return reward;
        },
        // The runner takes an error in the list for that of one episode.
        rewardGroup: ({ episodes, signal }) => inTurn(score, episodes, signal) as Promise<Reward[]>,
        tearDown: () => child?.end(),
      };
    },
  },
);

/** Extras become parts, which it enters in `weights` with 0. */
function toReward(results: Scored[], weights: Record<string, number>): Reward {
  if (results.every(({ score }) => score === null)) return null;
  const [first] = results;
  const isPlain = results.length === 1 && Object.keys(first.extras).length === 0;
  if (isPlain && weights[first.name] === 1) return first.score;
  const parts = results.map(({ name, score }): [string, number | null] => [name, score]);
  for (const { name, extras } of results) {
    for (const [key, value] of Object.entries(extras)) {
      const part = results.length > 1 || key === name ? `${name}.${key}` : key;
      weights[part] = 0;
      parts.push([part, value]);
    }
  }
  return Object.fromEntries(parts);
}

function toSample(input: RewardInput<unknown>) {
  const { task, answer, prompt, text, tokens, turns = [], transcript } = input;
  const textOf = (turn: Turn, i: number) => transcript?.turns[i] || turn.text;
  /** The last turn's reply never reached the policy. */
  const replyTo = (turn: Turn) => (turn === turns.at(-1) ? [] : turn.messages);
  const replyText = (reply: Turn['messages']) =>
    typeof reply === 'string'
      ? reply
      : Array.from(reply as Message[], ({ content }) => `\n${content ?? ''}\n`).join('');
  const whole =
    transcript?.whole ?? (turns.map((turn) => turn.text + replyText(replyTo(turn))).join('') || text);

  const hasMessages = turns.some(
    ({ messages, toolCalls }) => toolCalls.length > 0 || isConversation(messages),
  );
  const messages = turns.flatMap((turn, i) => {
    const calls = turn.toolCalls.filter(({ error }) => error === undefined);
    const content = areInText(turn.text, calls) ? withoutToolCalls(turn.text).trim() : textOf(turn, i);
    const reply = replyTo(turn);
    return [assistantMessage(content, calls), ...(isConversation(reply) ? reply : [])];
  });
  return {
    ...{ row: task ?? {}, answer, prompt, tokens, text: whole },
    messages: hasMessages ? messages : [{ role: 'assistant', content: whole }],
    // verl counts the prompt, each of the assistant's turns, and each reply between two of them.
    turnCount: 2 * Math.max(turns.length, 1),
  };
}

function isConversation(messages: Turn['messages']): messages is readonly Message[] {
  return typeof messages[0] === 'object';
}
