// A vLLM or SGLang server returns one logprob a token, from somewhere on the way from the logits to the draw.
import type { Draw } from './draw.js';

export const LOGPROBS_MODES = ['raw', 'tempered', 'processed'] as const;
export type LogprobsMode = (typeof LOGPROBS_MODES)[number];

/** `edits` are the penalties, the bias and the minimum length. */
type Stage = 'edits' | 'temperature' | 'filters';

/** The stages that come before a server takes its logprobs. */
export type Tap = readonly Stage[];

export const STAGES: Tap = ['edits', 'temperature', 'filters'];

export interface KnownKinds {
  logprobs: boolean;
  samplingLogprobs: boolean;
  rawLogprobs: boolean;
}

/**
 * The kinds that a server's values are, whichever of `taps` is its own. A stage that the settings make the identity
 * does not count. No taps stand for a server that gives logits.
 */
export function knownKinds(taps: readonly Tap[], draw: Draw): KnownKinds {
  const isActive = {
    edits: hasEdits(draw),
    temperature: draw.temperature !== 0 && draw.temperature !== 1,
    // To a server, a greedy draw may be a filter that keeps one token.
    filters: draw.temperature === 0 || draw.topK > 0 || draw.topP < 1 || draw.minP > 0,
  };
  // SGLang leaves the temperature out when every request of a batch has a top-k of 1.
  const shortcuts = draw.topK === 1 ? taps.filter((tap) => !tap.includes('filters')) : [];
  const possible = [...taps, ...shortcuts.map((tap) => tap.filter((stage) => stage !== 'temperature'))];
  const equals = (kind: Tap) =>
    taps.length > 0 &&
    possible.every((tap) => STAGES.every((at) => !isActive[at] || tap.includes(at) === kind.includes(at)));
  return {
    logprobs: equals(['temperature']),
    samplingLogprobs: draw.temperature > 0 && equals(STAGES),
    rawLogprobs: equals([]),
  };
}

function hasEdits({ repetitionPenalty, presencePenalty, frequencyPenalty, logitBias, minTokens }: Draw) {
  const hasPenalty = repetitionPenalty !== 1 || presencePenalty !== 0 || frequencyPenalty !== 0;
  return hasPenalty || minTokens > 0 || Object.values(logitBias).some((bias) => bias !== 0);
}
