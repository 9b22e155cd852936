// The engine's own calls, with nothing lost in translation.

import { z } from 'zod';
import { CoppiceError, invalid } from '../../core/errors.js';
import type { AdaptiveTemperature, Prompt, TopLogprobs } from '../../core/policy.js';
import type { EngineCompletion } from '../../engine/engine.js';
import { Prompts } from '../../engine/prompts.js';
import { seedBits } from '../../kernels/sampling-options.js';
import { snakeCase } from '../../text/names.js';
import { floats } from '../floats.js';
import { BYTES, enforceCopies, enforceReply } from '../limits.js';
import {
  count,
  fields,
  ids,
  isPositive,
  isTextOrIds,
  jsonObject,
  knobFields,
  knobsOf,
  listOf,
  seed,
} from '../schema.js';
import { type App, longestFirst, type Service } from '../service.js';

const PROMPT = 'text, messages or token ids';
const isPrompt = (value: unknown): value is Prompt => typeof value === 'string' || Array.isArray(value);
const prompt = z.custom<Prompt>(isPrompt, PROMPT);

const counts = z.custom<number | number[]>(
  (n) => (Array.isArray(n) ? n.every(isPositive) : isPositive(n)),
  'an integer of at least 1, or a list of them',
);

const generateBody = fields({
  ...knobFields,
  model: z.string().optional(),
  prompt: prompt.optional(),
  prompts: listOf(isPrompt, PROMPT, 'a list of prompts').optional(),
  n: counts.default(1),
  max_tokens: count.optional(),
  min_tokens: count.optional(),
  adaptive_temperature: jsonObject.optional(),
  seed: seed.optional(),
  rng_stream: count.default(0),
  stop_tokens: ids.optional(),
  raw_logprobs: z.boolean().optional(),
  top_logprobs: count.optional(),
});

const scoreBody = fields({
  model: z.string().optional(),
  prompt,
  completions: listOf(isTextOrIds, 'text or token ids', 'a list of texts or token ids'),
  temperature: z.number().optional(),
  top_logprobs: count.optional(),
});

function groupsOf({ prompt, prompts, n }: z.output<typeof generateBody>): { prompt: Prompt; n: number }[] {
  const list = prompts ?? (prompt === undefined ? undefined : [prompt]);
  if (!list || (prompts && prompt !== undefined)) {
    throw new CoppiceError('INVALID_ARGUMENT', 'prompt, prompts: expected exactly one of them');
  }
  if (Array.isArray(n) && n.length !== prompts?.length) {
    throw invalid('n', 'one number, or one for each of prompts', n);
  }
  return list.map((each, i) => ({ prompt: each, n: Array.isArray(n) ? n[i] : n }));
}

function snakeKeys(record: object): object {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [snakeCase(key), value]));
}

function topJson(top: TopLogprobs | undefined) {
  return top && { count: top.count, tokens: Array.from(top.tokens), logprobs: floats(top.logprobs) };
}

function completionJson(completion: EngineCompletion) {
  return {
    prompt_tokens: Array.from(completion.promptTokens),
    tokens: Array.from(completion.tokens),
    text: completion.text,
    logprobs: floats(completion.logprobs),
    sampling_logprobs: floats(completion.samplingLogprobs),
    entropy: floats(completion.entropy),
    versions: Array.from(completion.versions),
    finish_reason: completion.finishReason,
    sampling: snakeKeys(completion.sampling),
    raw_logprobs: completion.rawLogprobs && floats(completion.rawLogprobs),
    top_logprobs: topJson(completion.topLogprobs),
  };
}

/** About what so many tokens take in a reply, each with its logprobs and `top` candidates. */
function replyBytes(tokens: number, top: number): number {
  return tokens * (BYTES.scoredToken + top * BYTES.logprob);
}

function sum<Item>(items: readonly Item[], sizeOf: (item: Item, i: number) => number): number {
  return items.reduce((total, item, i) => total + sizeOf(item, i), 0);
}

export function addCoppiceRoutes(app: App, service: Service): void {
  const { engine, traffic, contextLength } = service;
  const tokenizing = new Prompts(() => engine.tokenizer, engine.model.vocabSize);

  async function idsOf(given: Prompt): Promise<Int32Array> {
    const tokens = await tokenizing.ids(given);
    if (tokens.length > contextLength) throw service.tooLong(tokens, 'more than');
    return tokens;
  }

  app.post('/coppice/generate', async (c) => {
    const body = await service.body(c, generateBody);
    const groups = groupsOf(body);
    const shared = {
      ...knobsOf(body),
      adapter: service.adapterOf(body.model),
      maxTokens: body.max_tokens,
      minTokens: body.min_tokens,
      adaptiveTemperature: body.adaptive_temperature as AdaptiveTemperature | undefined,
      seed: seedBits(body.seed),
      stopTokens: body.stop_tokens,
      rawLogprobs: body.raw_logprobs,
      topLogprobs: service.topCount('top_logprobs', body.top_logprobs),
    };
    const sequences = traffic.countSamples(groups.map(({ n }) => n));
    enforceCopies(groups.map(({ n }) => ({ ...shared, n })));
    const prompts = await longestFirst(
      groups.map((group) => group.prompt),
      idsOf,
    );
    const promptBytes = sum(groups, ({ n }, i) => n * prompts[i].length * BYTES.id);
    // Most samples end long before their limit. Only top logprobs make it worth refusing on that alone.
    const { maxTokens = 0, topLogprobs } = shared;
    const planned = sum(groups, ({ n }, i) => n * Math.min(maxTokens, contextLength - prompts[i].length));
    enforceReply(promptBytes + planned * topLogprobs * BYTES.logprob);

    let nextStream = body.rng_stream;
    const samples = await traffic.admit({ response: c.env.outgoing, sequences }, (signal) =>
      Promise.all(
        groups.map(({ n }, i) => {
          const rngStream = nextStream;
          nextStream += n;
          return engine.generate({ ...shared, prompt: prompts[i], n, rngStream, signal });
        }),
      ),
    );
    const completions = samples.flat();
    enforceReply(promptBytes + sum(completions, ({ tokens }) => replyBytes(tokens.length, topLogprobs)));
    return c.json({ completions: completions.map(completionJson) });
  });

  app.post('/coppice/score', async (c) => {
    const body = await service.body(c, scoreBody);
    const ticket = {
      response: c.env.outgoing,
      sequences: traffic.countSamples(body.completions.map(() => 1)),
    };
    const topLogprobs = service.topCount('top_logprobs', body.top_logprobs);
    const context = await idsOf(body.prompt);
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
    const { model, temperature } = body;
    const request = {
      prompt: context,
      completions,
      temperature,
      topLogprobs,
      adapter: service.adapterOf(model),
    };
    const scores = await traffic.admit(ticket, (signal) => engine.score({ ...request, signal }));
    return c.json({
      scores: scores.map((score) => ({
        tokens: Array.from(score.tokens),
        logprobs: floats(score.logprobs),
        entropy: floats(score.entropy),
        version: score.version,
        top_logprobs: topJson(score.topLogprobs),
      })),
    });
  });

  app.get('/coppice/stats', (c) => c.json(snakeKeys(engine.stats())));
}
