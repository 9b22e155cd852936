// The engine's own calls, with its fields and defaults in snake case.

import { badOptions, invalid } from '../../core/errors.js';
import { sumBy } from '../../core/lists.js';
import type { Prompt } from '../../core/policy.js';
import * as s from '../../core/schema.js';
import { Prompts } from '../../engine/prompts.js';
import { SAMPLING_OPTIONS, samplingFields, seedBits } from '../../kernels/sampling-options.js';
import { fromSnakeKeys, ids, toSnakeKeys } from '../../remote/wire.js';
import { BYTES, enforceCopies, enforceReply } from '../admission.js';
import { commonFields, count, flag, request, seed, text, textsOrIds } from '../fields.js';
import { floats } from '../responses.js';
import { type App, longestFirst, type Service } from '../service.js';

const PROMPT = 'text, messages or token ids';
const isPrompt = (value: unknown) => typeof value === 'string' || Array.isArray(value);
const prompt = s.custom<Prompt>(PROMPT, isPrompt);
const isCount = (n: unknown) => Number.isSafeInteger(n) && Number(n) >= 1;
const isCounts = (n: unknown) => (Array.isArray(n) ? n.every(isCount) : isCount(n));

const generateBody = request({
  ...toSnakeKeys(samplingFields),
  stop: commonFields.stop,
  stop_tokens: s.optional(ids),
  seed,
  model: text,
  prompt: s.optional(prompt),
  prompts: s.optional(s.longList<Prompt>('a list of prompts', PROMPT, isPrompt)),
  n: s.optional(s.custom<number | number[]>('an integer of at least 1, or a list of them', isCounts), 1),
  rng_stream: s.optional(s.integer(0), 0),
  raw_logprobs: flag,
  top_logprobs: count,
});

const scoreBody = request({
  model: text,
  prompt,
  completions: textsOrIds,
  temperature: samplingFields.temperature,
  top_logprobs: count,
});

function planGroups({ prompt, prompts, n }: s.Output<typeof generateBody>): { prompt: Prompt; n: number }[] {
  const list = prompts ?? (prompt === undefined ? undefined : [prompt]);
  if (!list || (prompts && prompt !== undefined)) {
    throw badOptions('prompt, prompts: expected exactly one of them');
  }
  if (Array.isArray(n) && n.length !== prompts?.length) {
    throw invalid('n', 'one number, or one for each of prompts', n);
  }
  return list.map((each, i) => ({ prompt: each, n: Array.isArray(n) ? n[i] : n }));
}

/** Typed arrays become lists, and keys snake case. */
function toJson(result: object): object {
  const convert = (value: unknown) => {
    if (value instanceof Float32Array) return floats(value);
    if (value instanceof Int32Array) return Array.from(value);
    return s.isObject(value) ? toJson(value) : value;
  };
  return toSnakeKeys(Object.fromEntries(Object.entries(result).map(([key, value]) => [key, convert(value)])));
}

/** About what so many tokens take in a reply, each with its logprobs and `top` candidates. */
function replyBytes(tokens: number, top: number): number {
  return tokens * (BYTES.scoredToken + top * BYTES.logprob);
}

export function addCoppiceRoutes(app: App, service: Service): void {
  const { engine, admission, contextLength } = service;
  const tokenizing = new Prompts(() => engine.tokenizer, engine.model.vocabSize);

  async function promptIds(given: Prompt): Promise<Int32Array> {
    const tokens = await tokenizing.ids(given);
    if (tokens.length > contextLength) throw service.tooLong(tokens, 'more than');
    return tokens;
  }

  app.post('/coppice/generate', async (c) => {
    const body = await service.body(c, generateBody);
    const groups = planGroups(body);
    const shared = {
      ...fromSnakeKeys(body, SAMPLING_OPTIONS),
      adapter: service.findAdapter(body.model),
      seed: seedBits(body.seed),
      rawLogprobs: body.raw_logprobs,
      topLogprobs: service.topCount('top_logprobs', body.top_logprobs),
    };
    const sequences = admission.countSamples(groups.map(({ n }) => n));
    enforceCopies(groups.map(({ n }) => ({ ...shared, n })));
    const given = groups.map((group) => group.prompt);
    const prompts = await longestFirst(given, promptIds);
    const promptBytes = sumBy(groups, ({ n }, i) => n * prompts[i].length * BYTES.id);
    // Most samples end long before their limit. Only top logprobs make it worth refusing on that alone.
    const { maxTokens = 0, topLogprobs } = shared;
    const planned = sumBy(groups, ({ n }, i) => n * Math.min(maxTokens, contextLength - prompts[i].length));
    enforceReply(promptBytes + planned * topLogprobs * BYTES.logprob);

    let nextStream = body.rng_stream;
    const samples = await admission.admit({ response: c.env.outgoing, sequences }, (signal) => {
      const calls = groups.map(({ n }, i) => {
        const rngStream = nextStream;
        nextStream += n;
        return engine.generate({ ...shared, prompt: prompts[i], n, rngStream, signal });
      });
      return Promise.all(calls);
    });
    const completions = samples.flat();
    enforceReply(promptBytes + sumBy(completions, ({ tokens }) => replyBytes(tokens.length, topLogprobs)));
    return c.json({ completions: completions.map(toJson) });
  });

  app.post('/coppice/score', async (c) => {
    const body = await service.body(c, scoreBody);
    const sequences = admission.countSamples(body.completions.map(() => 1));
    const topLogprobs = service.topCount('top_logprobs', body.top_logprobs);
    const context = await promptIds(body.prompt);
    let bytes = 0;
    const completions = await longestFirst(body.completions, async (given) => {
      const tokens =
        typeof given === 'string'
          ? await engine.tokenizer.encodeInput(given, { addSpecialTokens: false })
          : given;
      const length = context.length + tokens.length;
      if (length > contextLength) throw service.tooLong({ length }, 'with a completion, more than');
      bytes += replyBytes(tokens.length, topLogprobs);
      enforceReply(bytes);
      return tokens;
    });
    const options = { temperature: body.temperature, topLogprobs, adapter: service.findAdapter(body.model) };
    const scores = await admission.admit({ response: c.env.outgoing, sequences }, (signal) =>
      engine.score({ ...options, prompt: context, completions, signal }),
    );
    return c.json({ scores: scores.map(toJson) });
  });

  app.get('/coppice/stats', (c) => c.json(toSnakeKeys(engine.stats())));
}
