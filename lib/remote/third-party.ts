// What vLLM and SGLang have in common: seeds, the context, and naming the one kind of logprob that they give.
import { createHash } from 'node:crypto';
import { CoppiceError, invalid } from '../core/errors.js';
import type { FinishReason, TopLogprobs } from '../core/policy.js';
import { knownKinds, probeModes, type Stages } from './logprob-kinds.js';
import type { ServedModel } from './model-card.js';
import type { LogprobsMode, Settings } from './options.js';
import type { Client, Sample, SampleParams } from './protocol.js';
import { emptySample, TRIAL_PROMPT, unsupported } from './protocol.js';
import { COMMON_OPTIONS, toSnakeKeys } from './wire.js';

export interface Candidate {
  id: number;
  value: number;
}

/** A token with its logprob, of whichever kind the server gives, and the likeliest tokens in any order. */
export interface Position extends Candidate {
  top: Candidate[];
}

/** The requests and replies of a server that is not ours. */
export interface Dialect {
  name: string;
  /** Its card, completed from its other routes. */
  model: ServedModel;
  /** The modes that it can be started in. */
  modes: Partial<Record<LogprobsMode, Stages>>;
  /** How to get the logprobs that it withholds. */
  advice: string;
  /** Positions of the context that it keeps from prompt and output. */
  reserve: number;
  /** Throws for settings that it would ignore or change. Returns warnings about those that it applies differently. */
  checkParams(params: SampleParams): string[];
  /** `params.maxTokens` fits the context. */
  sample(
    prompt: Int32Array,
    params: SampleParams,
    seed: number,
    signal: AbortSignal,
  ): Promise<{ positions: Position[]; text: string; finishReason: FinishReason; isStopString: boolean }>;
  /** Raw logprobs of the ids from `start` on. */
  score(ids: Int32Array, start: number, topCount: number, signal: AbortSignal): Promise<Position[]>;
}

/** Under the names that vLLM and SGLang share. All are sent, or the checkpoint's generation_config would fill in. */
export function commonFields(params: SampleParams) {
  return {
    ...toSnakeKeys(params, COMMON_OPTIONS),
    n: 1,
    top_k: params.topK || -1,
    // An empty object would cost the server a pass over the logits.
    logit_bias: Object.keys(params.logitBias).length > 0 ? params.logitBias : null,
    stop_token_ids: params.stopTokens,
    skip_special_tokens: false,
    spaces_between_special_tokens: false,
  };
}

export async function thirdPartyClient(
  dialect: Dialect,
  settings: Settings,
  closing: AbortSignal,
): Promise<Client> {
  const { name, model } = dialect;
  const modes = await findModes(dialect, settings.logprobsMode, closing);
  const fault = (what: string) => new CoppiceError('UNAVAILABLE', `the ${name} server returned ${what}`);

  /** Both servers refuse a limit that the context cannot hold, where the engine ends with 'length'. */
  function roomAfter(length: number): number {
    if (length <= model.contextLength) return model.contextLength - length;
    const message = `the prompt has ${length} tokens, more than the server's context length (${model.contextLength})`;
    throw new CoppiceError('CONTEXT_LENGTH', message);
  }

  function readLogprobs(positions: readonly Position[]): Float32Array {
    const positive = positions.find(({ value }) => value > 1e-3);
    if (positive) throw fault(`${positive.value} as a logprob`);
    return Float32Array.from(positions, ({ value }) => value);
  }

  function readTop(positions: readonly Position[], count: number): { topLogprobs?: TopLogprobs } {
    if (count === 0) return {};
    const best = positions.flatMap(({ top }) => {
      if (top.length < count) throw fault(`${top.length} of ${count} top logprobs`);
      return top.toSorted((a, b) => b.value - a.value || a.id - b.id).slice(0, count);
    });
    const tokens = Int32Array.from(best, ({ id }) => id);
    return { topLogprobs: { count, tokens, logprobs: Float32Array.from(best, ({ value }) => value) } };
  }

  function warnOfMissing(sample: Sample, wantsRaw: boolean): void {
    const wanted = (['logprobs', 'samplingLogprobs', 'rawLogprobs'] as const).slice(0, wantsRaw ? 3 : 2);
    const missing = wanted.filter((kind) => !sample[kind]);
    const reasons = [
      `what this ${name} server returns is logits, or logprobs of no known kind`,
      `${name} returns another kind with these settings. ${dialect.advice}`,
      `a probe could not tell which kind ${name} returns. State it with logprobsMode, or a job's \`endpointLogprobs\``,
    ];
    if (missing.length > 0) settings.warn(`no ${missing.join(' and no ')}: ${reasons[modes.length]}`);
  }

  return {
    model,

    async sample(prompt, params, signal) {
      const known = knownKinds(modes, params);
      if (params.adaptiveTemperature) throw unsupported('adaptiveTemperature', `${name} has none`);
      if (params.topLogprobs > 0 && !known.logprobs)
        throw unsupported('topLogprobs', `${name} gives another kind with these settings`);
      for (const note of dialect.checkParams(params)) settings.warn(note);
      const maxTokens = Math.min(params.maxTokens, roomAfter(prompt.length) - dialect.reserve);
      if (maxTokens <= 0) return emptySample(params, 'length');

      const fitted = { ...params, maxTokens, minTokens: Math.min(params.minTokens, maxTokens) };
      const reply = await dialect.sample(prompt, fitted, deriveSeed(prompt, params), signal);
      const { positions, text, finishReason } = reply;
      if (positions.length === 0 && finishReason !== 'stop') return emptySample(params, finishReason);
      if (positions.length === 0 || positions.length > maxTokens)
        throw fault(`${positions.length} tokens, where 1 to ${maxTokens} were expected`);

      const valuesIf = (isKnown: boolean) => (isKnown ? readLogprobs(positions) : null);
      const isGreedy = params.temperature === 0;
      const sample: Sample = {
        tokens: Int32Array.from(positions, ({ id }) => id),
        text,
        logprobs: valuesIf(known.logprobs),
        samplingLogprobs: isGreedy ? new Float32Array(positions.length) : valuesIf(known.samplingLogprobs),
        entropy: null,
        versions: null,
        finishReason,
        stoppedBy: finishReason !== 'stop' ? 'length' : reply.isStopString ? 'stop-string' : 'stop-token',
        ...(params.rawLogprobs && known.rawLogprobs && { rawLogprobs: readLogprobs(positions) }),
        ...readTop(positions, params.topLogprobs),
      };
      warnOfMissing(sample, params.rawLogprobs);
      return sample;
    },

    async score(prompt, tokens, { temperature, topLogprobs }, signal) {
      if (temperature !== 0 && temperature !== 1)
        throw unsupported('temperature', `${name} scores given tokens at temperature 1 only`);
      if (modes.length === 0) throw unsupported('score', `this ${name} server gives no logprobs`);
      const ids = Int32Array.from([...prompt, ...tokens]);
      if (roomAfter(ids.length) === 0) {
        const message = `the ${ids.length} tokens fill the context length, and ${name} needs one more to score them`;
        throw new CoppiceError('CONTEXT_LENGTH', message);
      }
      const positions = tokens.length > 0 ? await dialect.score(ids, prompt.length, topLogprobs, signal) : [];
      const top = readTop(positions, topLogprobs);
      return { tokens, logprobs: readLogprobs(positions), entropy: null, version: null, ...top };
    },
  };
}

async function findModes(dialect: Dialect, stated: LogprobsMode | undefined, signal: AbortSignal) {
  const { modes, name } = dialect;
  if (stated && modes[stated]) return [modes[stated]];
  if (stated) throw invalid('logprobsMode', `${Object.keys(modes).join(' or ')} for ${name}`, stated);
  return probeModes(Object.values(modes), async (params) => {
    const { positions } = await dialect.sample(TRIAL_PROMPT, params, 0, signal);
    return positions.map(({ top }) => top.map(({ value }) => value));
  });
}

/**
 * These servers have no streams, and may start their noise afresh with each request. The prompt goes into the seed,
 * so that a later turn does not draw with the noise of the first. The stream is added last, so a group's seeds all differ.
 */
function deriveSeed(prompt: Int32Array, { seed, rngStream }: SampleParams): number {
  const hash = createHash('sha256').update(`${seed}:`).update(prompt).digest();
  return (hash.readUInt32BE() + rngStream) % 2 ** 31;
}
