// What the mocks of vLLM and SGLang share. A real engine on a tiny model stands behind each, so every value is right
// and of a known kind.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { json } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import type { TopLogprobs } from '../../lib/core/policy.js';
import { type Engine, RemotePolicy, type RemotePolicyOptions } from '../../lib/index.js';
import { open } from '../engine/support.js';
import { listen } from '../model/mock-hub.js';
import { fixture } from '../model/support.js';

// biome-ignore lint/suspicious/noExplicitAny: JSON on the wire, which tests read and damage freely
export type Json = any;

export class Refusal extends Error {
  constructor(
    message: string,
    readonly status = 400,
  ) {
    super(message);
  }
}

export interface Seen {
  path: string;
  body: Json;
  authorization?: string;
}

export interface MockOptions {
  mode?: 'raw' | 'tempered' | 'processed' | 'logits';
  family?: string;
  /** What it has loaded. Default: the fixture's folder. */
  root?: string;
  apiKey?: string;
}

/** What a checkpoint's generation_config.json makes of the fields that a request leaves out. */
const GENERATION_CONFIG = { temperature: 0.6, top_k: 2, top_p: 0.5, min_p: 0.5, repetition_penalty: 1.9 };

export abstract class MockServer {
  url = '';
  stop = () => {};
  engine!: Engine;
  root: string;
  /** What a trainer has called its weights. */
  label = 'default';
  readonly seen: Seen[] = [];
  /** Runs first. True means that it has dealt with the request. */
  intercept?: (seen: Seen, response: ServerResponse) => Promise<unknown> | unknown;
  /** Changes a reply to a generation before it is sent. */
  tamper?: (reply: Json) => unknown;

  abstract readonly owner: string;
  abstract readonly route: string;
  protected abstract answer(seen: Seen): Promise<Json>;
  protected abstract errorBody(message: string, status: number): Json;

  constructor(protected readonly options: MockOptions = {}) {
    this.root = options.root ?? fixture(options.family ?? 'llama');
  }

  async start(): Promise<this> {
    this.engine = await open(fixture(this.options.family ?? 'llama'), { threads: 1 });
    ({ url: this.url, stop: this.stop } = await listen((request, response) => this.serve(request, response)));
    return this;
  }

  get generations(): Json[] {
    return this.seen.filter(({ path }) => path === this.route).map(({ body }) => body);
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { url: path = '', headers, method } = request;
    const body = method === 'POST' ? await json(request).catch(() => ({})) : undefined;
    const seen = { path, body, authorization: headers.authorization };
    this.seen.push(seen);
    if ((await this.intercept?.(seen, response)) === true) return;
    try {
      const { apiKey } = this.options;
      if (apiKey && seen.authorization !== `Bearer ${apiKey}`) {
        throw new Refusal(`Unauthorized: ${seen.authorization}`, 401);
      }
      const reply = path === '/v1/models' ? this.cards() : await this.answer(seen);
      if (path === this.route) this.tamper?.(reply);
      response.end(JSON.stringify(reply));
    } catch (error) {
      const status = error instanceof Refusal ? error.status : 400;
      response.writeHead(status).end(JSON.stringify(this.errorBody((error as Error).message, status)));
    }
  }

  private cards(): Json {
    const card = { object: 'model', owned_by: this.owner, max_model_len: this.engine.model.contextLength };
    const data = [
      { ...card, id: 'tiny', root: this.owner === 'sglang' ? 'tiny' : this.root, parent: null },
      { ...card, id: 'tuned', root: '/adapters/tuned', parent: 'tiny', max_model_len: null },
    ];
    return { object: 'list', data };
  }

  protected async draw(
    prompt: number[],
    given: Json,
    maxTokens: number,
    seed: number | undefined,
    topCount: number,
  ) {
    const fields = { ...GENERATION_CONFIG, ...given };
    const { temperature, top_k: topK } = fields;
    for (const name of ['presence_penalty', 'frequency_penalty']) {
      if (Math.abs(fields[name]) > 2) throw new Refusal(`${name} must be in [-2, 2], got ${fields[name]}.`);
    }
    const [sample] = await this.engine.generate({
      ...{
        prompt,
        maxTokens,
        seed,
        temperature,
        topK,
        topP: fields.top_p,
        minP: fields.min_p,
        rawLogprobs: true,
      },
      repetitionPenalty: fields.repetition_penalty,
      presencePenalty: fields.presence_penalty,
      frequencyPenalty: fields.frequency_penalty,
      logitBias: fields.logit_bias ?? undefined,
      minTokens: fields.min_tokens ?? fields.min_new_tokens,
      ...{ stop: fields.stop, stopTokens: fields.stop_token_ids, ignoreEos: fields.ignore_eos },
    });
    const { mode = this.owner === 'vllm' ? 'raw' : 'tempered' } = this.options;
    const isRaw = mode === 'raw' || mode === 'logits' || (this.owner === 'sglang' && topK === 1);
    const shift = mode === 'logits' ? 7 : 0;
    const values = isRaw
      ? sample.rawLogprobs
      : mode === 'tempered'
        ? sample.logprobs
        : sample.samplingLogprobs;
    const scoring = { prompt, completions: [sample.tokens], topLogprobs: topCount };
    const [{ topLogprobs }] = await this.engine.score({ ...scoring, temperature: isRaw ? 1 : temperature });
    const isOneHot = mode === 'processed' && (topK === 1 || fields.top_p <= 0.001);
    const whole = await this.engine.tokenizer.decode(sample.tokens);
    return {
      ...sample,
      stopString: (fields.stop as string[] | undefined)?.find((stop) => whole.includes(stop)),
      positions: Array.from(sample.tokens, (id, i) => ({
        id,
        value: (values?.[i] ?? Number.NaN) + shift,
        top: topAt(topLogprobs, i).map(([id, value], rank) => [
          id,
          isOneHot ? -9999 * Math.sign(rank) : value + shift,
        ]),
      })),
    };
  }

  /** For each id but the first. */
  protected async scorePrompt(ids: number[], topLogprobs: number) {
    const [score] = await this.engine.score({
      prompt: ids.slice(0, 1),
      completions: [ids.slice(1)],
      topLogprobs,
    });
    return Array.from(score.tokens, (id, i) => ({
      id,
      value: score.logprobs[i],
      top: topAt(score.topLogprobs, i),
    }));
  }
}

function topAt(top: TopLogprobs | undefined, position: number): [id: number, value: number][] {
  if (!top) return [];
  const at = (rank: number) => position * top.count + rank;
  return Array.from({ length: top.count }, (_, rank) => [top.tokens[at(rank)], top.logprobs[at(rank)]]);
}

/** Connected, with the mocks' records of that cleared. Closed when the test ends. */
export async function connect(mocks: MockServer | MockServer[], options: Partial<RemotePolicyOptions> = {}) {
  const warnings: string[] = [];
  const url = [mocks].flat().map((mock) => mock.url);
  const policy = new RemotePolicy({
    url,
    retryDelayMs: 1,
    onWarning: (text) => warnings.push(text),
    ...options,
  });
  onTestFinished(() => policy.close());
  await policy.connect();
  for (const mock of [mocks].flat()) mock.seen.length = 0;
  return { policy, warnings };
}
