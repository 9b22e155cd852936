// Finds out which logprobs a server gives, by how they answer to the temperature and the filters.
import type { Dialect, Position } from './dialect.js';
import { TRIAL_PROMPT, trialDraw } from './draw.js';
import { isRefusal } from './http.js';
import type { Tap } from './logprob-kinds.js';

const TOP = 5;
/** Far enough apart for bfloat16's noise not to matter. vLLM allows nothing above 2. */
const [COOL, HOT] = [0.5, 2];

/** The taps that the evidence leaves: one, all of them if it is unclear, or none if it fits no mode. */
export async function probe(dialect: Dialect, signal: AbortSignal): Promise<Tap[]> {
  const all = Object.values(dialect.taps);
  const ask = async (settings: Parameters<typeof trialDraw>[0]) => {
    const draw = trialDraw({ topLogprobs: TOP, ...settings });
    return (await dialect.sample(TRIAL_PROMPT, draw, 0, signal)).positions.map(bestFirst);
  };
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
    (tap) => tap.includes('temperature') === isNear(HOT / COOL) && tap.includes('filters') === isFiltered,
  );
}

function bestFirst({ top }: Position): number[] {
  return top.map(({ value }) => value).sort((a, b) => b - a);
}

/** vLLM can be told to give logits in their place. The best of a million tokens has a millionth of the mass. */
function couldBeLogprobs(values: number[]): boolean {
  const mass = values.reduce((sum, value) => sum + Math.exp(value), 0);
  return mass > 1e-6 && mass < 1.02;
}
