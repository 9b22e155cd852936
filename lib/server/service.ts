import type { HttpBindings } from '@hono/node-server';
import type { Context, Hono } from 'hono';
import { CoppiceError, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import type { Source } from '../data/run/manifest.js';
import type { Engine } from '../engine/engine.js';
import { adapterSource } from '../jobs/model.js';
import { AdmissionControl } from './admission.js';
import { readJson } from './body.js';
import type { Settings } from './options.js';
import type { Vocabulary } from './text.js';

export type Env = { Bindings: HttpBindings };
export type App = Hono<Env>;
export type RouteContext = Context<Env>;

const BLOCK_TOKENS = 16;

/** One at a time, so that a prompt which is too long spares the work of the rest. The results keep their places. */
export async function longestFirst<Given extends { length: number }, Ids>(
  prompts: readonly Given[],
  tokenize: (prompt: Given) => Promise<Ids>,
): Promise<Ids[]> {
  const all = new Array<Ids>(prompts.length);
  const order = [...prompts.keys()].sort((a, b) => prompts[b].length - prompts[a].length);
  for (const i of order) all[i] = await tokenize(prompts[i]);
  return all;
}

/** What the routes share. */
export class Service {
  readonly name: string;
  readonly admission: AdmissionControl;
  /** The model's, or what the cache holds if that is less. */
  readonly contextLength: number;
  /** The folder and fingerprint of each adapter, by the name that requests use. */
  readonly adapters = new Map<string, Source>();
  /** What SGLang's clients have called versions of the weights. */
  readonly labels = new Map<number, string>();

  constructor(
    readonly engine: Engine,
    readonly settings: Settings,
    readonly vocabulary: Vocabulary,
    /** Of the checkpoint as loaded. */
    readonly fingerprint: string,
  ) {
    this.name = settings.servedModelName ?? settings.model;
    this.admission = new AdmissionControl(settings);
    this.contextLength = Math.min(engine.model.contextLength, BLOCK_TOKENS * engine.stats().blocks.total);
  }

  /** For a route whose options are all in the body. */
  async body<Body>(c: RouteContext, schema: s.Schema<unknown, Body>): Promise<Body> {
    const [key] = Object.keys(c.req.query());
    if (key !== undefined)
      throw invalid('query', 'none, since this route takes its options in the body', key);
    return this.readBody(c, schema);
  }

  readBody<Body>(c: RouteContext, schema: s.Schema<unknown, Body>): Promise<Body> {
    return readJson(c.env.incoming, this.settings.maxBodySize, (body) => s.parse('body', schema, body));
  }

  /** Checks every prompt before any runs, so that a stream is not refused halfway. */
  async promptIds(
    field: string,
    prompts: readonly (string | number[])[],
    addSpecialTokens = true,
  ): Promise<number[][]> {
    const { vocabSize } = this.engine.model;
    return longestFirst(prompts, async (prompt) => {
      const ids =
        typeof prompt === 'string'
          ? await this.engine.tokenizer.encodeInput(prompt, { addSpecialTokens })
          : prompt;
      if (ids.length === 0) throw invalid(field, 'at least one token', prompt, 'INVALID_PROMPT');
      if (ids.length > this.contextLength) throw this.tooLong(ids, 'more than');
      const bad = ids.findIndex((id) => id < 0 || id >= vocabSize);
      if (bad < 0) return ids;
      throw invalid(`${field}[${bad}]`, `a token id from 0 to ${vocabSize - 1}`, ids[bad], 'INVALID_PROMPT');
    });
  }

  tooLong({ length }: { length: number }, relation: string): CoppiceError {
    const limit =
      this.contextLength < this.engine.model.contextLength
        ? `context length that the cache holds (${this.contextLength}); raise \`cacheSize\``
        : `model's context length (${this.contextLength})`;
    return new CoppiceError('CONTEXT_LENGTH', `the prompt has ${length} tokens, ${relation} the ${limit}`);
  }

  /** The adapter that a request's `model` names. Undefined for the base model. */
  findAdapter(model: string | undefined, field = 'model'): string | undefined {
    if (model === undefined || model === this.name) return undefined;
    if (this.adapters.has(model)) return model;
    const names = [this.name, ...this.adapters.keys()].map((name) => `'${name}'`);
    throw invalid(field, names.join(' or '), model, 'MODEL_NOT_FOUND');
  }

  async loadAdapter(name: string, folder: string): Promise<number> {
    if (name === this.name) throw invalid('adapter', "a name other than the model's", name);
    const source = await adapterSource(folder);
    const version = await this.engine.loadAdapter(name, folder);
    this.adapters.set(name, source);
    return version;
  }

  versionLabel(version: number): string {
    return this.labels.get(version) ?? String(version);
  }

  /** How many of the likeliest tokens a request may ask for. */
  topCount(field: string, count = 0): number {
    this.admission.enforce(field, count, 'maxLogprobs');
    return Math.min(count, this.engine.model.vocabSize);
  }
}
