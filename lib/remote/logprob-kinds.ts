// A vLLM or SGLang server returns one logprob a token, from somewhere on the way from the logits to the draw.
import { hasPenalties } from '../kernels/sampling-options.js';
import { isRefusal } from './http.js';
import { type SampleParams, trialParams } from './protocol.js';

/** `edits` are the penalties, the bias and the minimum length. */
type Stage = 'edits' | 'temperature' | 'filters';

/** The stages that come before a server takes its logprobs. */
export type Stages = readonly Stage[];

export const STAGES: Stages = ['edits', 'temperature', 'filters'];

/**
 * The kinds that a server's values are, whichever of `modes` is its own. A stage that the settings make the identity
 * does not count. No modes stand for a server that gives logits.
 */
export function knownKinds(
  modes: readonly Stages[],
  params: SampleParams,
): Record<'logprobs' | 'samplingLogprobs' | 'rawLogprobs', boolean> {
  const isActive = {
    edits:
      hasPenalties(params) ||
      params.minTokens > 0 ||
      Object.values(params.logitBias).some((bias) => bias !== 0),
    temperature: params.temperature !== 0 && params.temperature !== 1,
    // To a server, a greedy draw may be a filter that keeps one token.
    filters: params.temperature === 0 || params.topK > 0 || params.topP < 1 || params.minP > 0,
  };
  // SGLang leaves the temperature out when every request of a batch has a top-k of 1.
  const shortcuts = params.topK === 1 ? modes.filter((mode) => !mode.includes('filters')) : [];
  const possible = [...modes, ...shortcuts.map((mode) => mode.filter((stage) => stage !== 'temperature'))];
  const equals = (kind: Stages) =>
    modes.length > 0 &&
    possible.every((mode) => STAGES.every((at) => !isActive[at] || mode.includes(at) === kind.includes(at)));
  return {
    logprobs: equals(['temperature']),
    samplingLogprobs: params.temperature > 0 && equals(STAGES),
    rawLogprobs: equals([]),
  };
}

const TOP = 5;
/** Far enough apart for bfloat16's noise not to matter. vLLM allows nothing above 2. */
const [COOL, HOT] = [0.5, 2];

/**
 * Tells a server's mode by how its logprobs answer to the temperature and the filters. Gives one of `all`, all of them
 * if that is unclear, or none if none fits. `sample` gives the top logprobs at each position of a trial.
 */
export async function probeModes(
  all: Stages[],
  sample: (params: SampleParams) => Promise<number[][]>,
): Promise<Stages[]> {
  const ask = async (settings: Parameters<typeof trialParams>[0]) =>
    (await sample(trialParams({ topLogprobs: TOP, ...settings }))).map((top) => top.sort((a, b) => b - a));
  let cool: number[][];
  let hot: number[] | undefined;
  let cut: number[] | undefined;
  try {
    cool = await ask({ temperature: COOL, maxTokens: 8 });
    [hot] = await ask({ temperature: HOT });
    [cut] = await ask({ temperature: HOT, topK: 2, topP: 0.001 }); // a top-k of 1 can skip the temperature
  } catch (error) {
    if (isRefusal(error)) return all;
    throw error;
  }
  if (!cool[0] || !hot || !cut) return all;
  if (!cool.every(couldBeLogprobs)) return [];

  const spread = (values: number[]) => values[0] - values[TOP - 1];
  const shrinkage = spread(cool[0]) / spread(hot);
  const isNear = (expected: number) => shrinkage > expected / 1.5 && shrinkage < expected * 1.5;
  if (!(spread(cool[0]) > 0.05 && (isNear(1) || isNear(HOT / COOL)))) return all;

  // A filter that leaves one token, or a few that tie, takes the best logprob most of the way to 0. Where it was
  // there already, the filter shows in the tokens that it has dropped.
  const isFiltered = cut[0] > hot[0] / 2 + 0.05 || cut[TOP - 1] === -Infinity;
  return all.filter(
    (mode) => mode.includes('temperature') === isNear(HOT / COOL) && mode.includes('filters') === isFiltered,
  );
}

/** vLLM can be told to give logits in their place. The best of a million tokens has a millionth of the mass. */
function couldBeLogprobs(values: number[]): boolean {
  const mass = values.reduce((sum, value) => sum + Math.exp(value), 0);
  return mass > 1e-6 && mass < 1.02;
}
