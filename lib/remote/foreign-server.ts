// What vLLM and SGLang have in common: seeds, the context, and naming the one kind of logprob that they give.
import { createHash } from 'node:crypto';
import { CoppiceError, invalid } from '../core/errors.js';
import type { Score, TopLogprobs } from '../core/policy.js';
import type { Dialect, Position } from './dialect.js';
import { type Draw, unsupported } from './draw.js';
import { knownKinds, type Tap } from './logprob-kinds.js';
import type { Settings } from './options.js';
import { probe } from './probe.js';
import type { ServedModel } from './served-model.js';
import { emptySample, type Sample, type Scoring, type Server } from './server.js';

export class ForeignServer implements Server {
  private constructor(
    private readonly dialect: Dialect,
    private readonly taps: readonly Tap[],
    private readonly warn: (message: string) => void,
  ) {}

  get model(): ServedModel {
    return this.dialect.model;
  }

  static async open(dialect: Dialect, settings: Settings, signal: AbortSignal) {
    const { logprobsMode, warn } = settings;
    if (!logprobsMode) return new ForeignServer(dialect, await probe(dialect, signal), warn);
    const tap = dialect.taps[logprobsMode];
    if (tap) return new ForeignServer(dialect, [tap], warn);
    throw invalid(
      'logprobsMode',
      `${Object.keys(dialect.taps).join(' or ')} for ${dialect.name}`,
      logprobsMode,
    );
  }

  async sample(prompt: Int32Array, draw: Draw, signal: AbortSignal): Promise<Sample> {
    const { dialect } = this;
    const known = knownKinds(this.taps, draw);
    if (draw.adaptiveTemperature) throw unsupported('adaptiveTemperature', `${dialect.name} has none`);
    if (draw.topLogprobs > 0 && !known.logprobs) {
      throw unsupported('topLogprobs', `${dialect.name} gives another kind with these settings`);
    }
    for (const note of dialect.vet(draw)) this.warn(note);
    const maxTokens = Math.min(draw.maxTokens, this.#roomAfter(prompt.length) - dialect.reserve);
    if (maxTokens <= 0) return emptySample(draw, 'length');

    const fitted = { ...draw, maxTokens, minTokens: Math.min(draw.minTokens, maxTokens) };
    const drawn = await dialect.sample(prompt, fitted, seedOf(prompt, draw), signal);
    const { positions, text, finishReason } = drawn;
    if (positions.length === 0 && finishReason !== 'stop') return emptySample(draw, finishReason);
    if (positions.length === 0 || positions.length > maxTokens) {
      throw this.#fault(`${positions.length} tokens, where 1 to ${maxTokens} were expected`);
    }

    const valuesIf = (isKnown: boolean) => (isKnown ? this.#logprobsOf(positions) : null);
    const isGreedy = draw.temperature === 0;
    const sample: Sample = {
      tokens: Int32Array.from(positions, ({ id }) => id),
      text,
      logprobs: valuesIf(known.logprobs),
      samplingLogprobs: isGreedy ? new Float32Array(positions.length) : valuesIf(known.samplingLogprobs),
      entropy: null,
      versions: null,
      finishReason,
      stoppedBy: finishReason !== 'stop' ? 'nothing' : drawn.isStopString ? 'string' : 'token',
      ...(draw.rawLogprobs && known.rawLogprobs && { rawLogprobs: this.#logprobsOf(positions) }),
      ...this.#topOf(positions, draw.topLogprobs),
    };
    this.#warnOfGaps(sample, draw);
    return sample;
  }

  async score(prompt: Int32Array, tokens: Int32Array, scoring: Scoring, signal: AbortSignal): Promise<Score> {
    const { dialect } = this;
    if (scoring.temperature !== 0 && scoring.temperature !== 1) {
      throw unsupported('temperature', `${dialect.name} scores given tokens at temperature 1 only`);
    }
    if (this.taps.length === 0) throw unsupported('score', `this ${dialect.name} server gives no logprobs`);
    const ids = Int32Array.from([...prompt, ...tokens]);
    if (this.#roomAfter(ids.length) === 0) {
      const message = `the ${ids.length} tokens fill the context length, and ${dialect.name} needs one more to score them`;
      throw new CoppiceError('CONTEXT_LENGTH', message);
    }
    const positions =
      tokens.length > 0 ? await dialect.score(ids, prompt.length, scoring.topLogprobs, signal) : [];
    const top = this.#topOf(positions, scoring.topLogprobs);
    return { tokens, logprobs: this.#logprobsOf(positions), entropy: null, version: null, ...top };
  }

  /** Both servers refuse a limit that the context cannot hold, where the engine ends with 'length'. */
  #roomAfter(length: number): number {
    const { contextLength } = this.model;
    if (length <= contextLength) return contextLength - length;
    throw new CoppiceError(
      'CONTEXT_LENGTH',
      `the prompt has ${length} tokens, more than the server's context length (${contextLength})`,
    );
  }

  #logprobsOf(positions: readonly Position[]): Float32Array {
    const positive = positions.find(({ value }) => value > 1e-3);
    if (positive) throw this.#fault(`${positive.value} as a logprob`);
    return Float32Array.from(positions, ({ value }) => value);
  }

  #topOf(positions: readonly Position[], count: number): { topLogprobs?: TopLogprobs } {
    if (count === 0) return {};
    const best = positions.flatMap(({ top }) => {
      if (top.length < count) throw this.#fault(`${top.length} of ${count} top logprobs`);
      return top.toSorted((a, b) => b.value - a.value || a.id - b.id).slice(0, count);
    });
    const tokens = Int32Array.from(best, ({ id }) => id);
    return { topLogprobs: { count, tokens, logprobs: Float32Array.from(best, ({ value }) => value) } };
  }

  #warnOfGaps(sample: Sample, draw: Draw): void {
    const wanted = [
      'logprobs',
      'samplingLogprobs',
      ...(draw.rawLogprobs ? ['rawLogprobs' as const] : []),
    ] as const;
    const missing = wanted.filter((kind) => !sample[kind]);
    if (missing.length === 0) return;
    const { name, advice } = this.dialect;
    const reasons = [
      `what this ${name} server returns is logits, or logprobs of no known kind`,
      `${name} returns another kind with these settings. ${advice}`,
      `a probe could not tell which kind ${name} returns. State it with --endpoint-logprobs or logprobsMode`,
    ];
    this.warn(`no ${missing.join(' and no ')}: ${reasons[this.taps.length]}`);
  }

  #fault(what: string): CoppiceError {
    return new CoppiceError('UNAVAILABLE', `the ${this.dialect.name} server returned ${what}`);
  }
}

/**
 * These servers have no streams, and may start their noise afresh with each request. The prompt goes into the seed,
 * so that a later turn does not draw with the noise of the first. The stream is added last, so no two of a group meet.
 */
function seedOf(prompt: Int32Array, { seed, rngStream }: Draw): number {
  const hash = createHash('sha256').update(`${seed}:`).update(prompt).digest();
  return (hash.readUInt32BE() + rngStream) % 2 ** 31;
}
