// A server in the test's own process, which starts quickly and whose engine the test can reach.
import { once } from 'node:events';
import { type ClientRequest, type IncomingMessage, type RequestOptions, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { setImmediate } from 'node:timers/promises';
import { Command } from 'commander';
import { expect, onTestFinished, vi } from 'vitest';
import { speakOf, withFlagNames } from '../../lib/cli/flags.js';
import { addServeCommand } from '../../lib/cli/serve.js';
import type { Engine, EngineOptions } from '../../lib/index.js';
import type { Settings } from '../../lib/server/options.js';
import { serve } from '../../lib/server/server.js';
import { open } from '../engine/support.js';
import { fixture } from '../model/support.js';

export type Json = ReturnType<typeof JSON.parse>;

export const PROMPT = [5, 17, 101, 33, 250];
export const MESSAGES = [{ role: 'user' as const, content: 'Hello there' }];
/** Runs for seconds, unless something ends it. */
export const ENDLESS = { prompt: PROMPT, n: 1001, max_tokens: 500, ignore_eos: true };

/** The same request on each route that generates, and where its replies keep the ids. */
export const GENERATORS: Record<string, { body(knobs: Json): object; ids(reply: Json): number[][] }> = {
  '/coppice/generate': {
    body: (knobs) => ({ prompt: PROMPT, ...knobs }),
    ids: ({ completions }) => completions.map(({ tokens }: Json) => tokens),
  },
  '/v1/completions': {
    body: (knobs) => ({ prompt: PROMPT, return_token_ids: true, ...knobs }),
    ids: choiceIds,
  },
  '/v1/chat/completions': {
    body: (knobs) => ({ messages: MESSAGES, tokens: PROMPT, return_token_ids: true, ...knobs }),
    ids: choiceIds,
  },
  '/inference/v1/generate': {
    body: (knobs) => ({ token_ids: PROMPT, sampling_params: knobs }),
    ids: choiceIds,
  },
  '/generate': {
    body: ({ seed, max_tokens, min_tokens, ...knobs }) => ({
      input_ids: PROMPT,
      sampling_params: {
        ...knobs,
        sampling_seed: seed,
        max_new_tokens: max_tokens,
        min_new_tokens: min_tokens,
      },
    }),
    ids: (reply) => [reply].flat().map(({ output_ids }) => output_ids),
  },
};

function choiceIds({ choices }: Json): number[][] {
  return choices.map(({ token_ids }: Json) => token_ids);
}

export function clientOf(url: string) {
  const send = (path: string, body: object = {}, init?: RequestInit) =>
    fetch(url + path, { method: 'POST', body: JSON.stringify(body), ...init });
  async function json(pending: Promise<Response>, status = 200): Promise<Json> {
    const response = await pending;
    const body = await response.text();
    expect(response.status, body).toBe(status);
    return JSON.parse(body);
  }
  return {
    url,
    send,
    get: (path: string) => json(fetch(url + path)),
    post: (path: string, body?: object) => json(send(path, body)),
    /** The error's code and message, in one string. */
    async refusal(path: string, body: object, status = 400): Promise<string> {
      const { error } = await json(send(path, body), status);
      return `${error.code} ${error.message}`;
    },
    async events(path: string, body: object): Promise<Json[]> {
      const events = (await (await send(path, { ...body, stream: true })).text()).split('\n\n');
      expect(events.splice(-2)).toEqual(['data: [DONE]', '']);
      return events.map((event) => JSON.parse(event.replace(/^data: /, '')));
    },
    /** For what fetch hides: any header, and a body in parts. */
    begin(path: string, options: RequestOptions): ClientRequest {
      const outgoing = request(url + path, { agent: false, ...options }).on('error', () => {});
      onTestFinished(() => void outgoing.destroy());
      return outgoing;
    },
  };
}

export async function replyTo(outgoing: ClientRequest) {
  const [response] = (await once(outgoing, 'response')) as [IncomingMessage];
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

export async function serveHere(
  folder = fixture('qwen3'),
  settings: Partial<Settings> = {},
  engineOptions: EngineOptions = {},
) {
  const engine = await open(folder, { threads: 1, ...engineOptions });
  const program = new Command();
  addServeCommand(program);
  speakOf(program.commands[0]);
  const defaults = { ...program.commands[0].opts<Settings>(), formatMessage: withFlagNames };
  const server = await serve(engine, { ...defaults, model: 'tiny', port: 0, ...settings });
  onTestFinished(() => server.close());
  return { engine, ...clientOf(server.url) };
}

export function until(holds: () => boolean | Promise<boolean>): Promise<unknown> {
  return vi.waitUntil(holds, { timeout: 30_000, interval: 2 });
}

/** Makes every sample this text and then the EOS, a token at a time. */
export async function script(engine: Engine, written: string): Promise<void> {
  const ids = await engine.tokenizer.encode(written, { addSpecialTokens: false });
  const all = [...ids, engine.model.eosTokens[0]];
  const records = (tokens: number[]) => {
    const zeros = new Float32Array(tokens.length);
    const versions = new Int32Array(tokens.length);
    return {
      tokens: Int32Array.from(tokens),
      logprobs: zeros,
      samplingLogprobs: zeros,
      entropy: zeros,
      versions,
    };
  };
  vi.spyOn(engine, 'generate').mockImplementation(async ({ onTokens }) => {
    for (const [i, id] of all.entries()) {
      onTokens?.({ ...records([id]), index: 0, finishReason: i === ids.length ? 'stop' : null });
      await setImmediate(); // or the server would send them as one
    }
    return [{ ...records(all), finishReason: 'stop' }] as never;
  });
}
