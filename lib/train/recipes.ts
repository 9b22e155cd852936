// What a paper pairs, as the options that it stands for. Sizes and rates suit the paper's hardware, and are left out.

import { invalid } from '../core/errors.js';
import { sameName } from '../text/names.js';

const PARTS = ['strategy', 'advantage', 'objective'] as const;

type Part = (typeof PARTS)[number];
type Choices = Record<Part, string> & Record<`${Part}Options`, object> & { n?: number };
type Recipe = Partial<Choices>;

export const RECIPES: Record<string, Recipe> = {
  grpo: {
    advantage: 'grpo',
    objective: 'grpo',
    objectiveOptions: { kl: { estimator: 'k3', coefficient: 0.001 } },
  },
  drGrpo: { advantage: 'drGrpo', objective: 'drGrpo' },
  dapo: { strategy: 'dapo', n: 16, advantage: 'dapoOverlong', objective: 'dapo' },
  gspo: { advantage: 'grpo', objective: 'gspo' },
  cispo: { advantage: 'grpo', objective: 'cispo', objectiveOptions: { clipLow: 1 } },
  sapo: { advantage: 'grpo', objective: 'sapo' },
  gmpo: { advantage: 'grpo', objective: 'gmpo' },
  rloo: { advantage: 'rloo', objective: 'rloo' },
  reinforcePlusPlus: {
    advantage: 'reinforcePlusPlus',
    advantageOptions: { klCoefficient: 0.001 },
    objective: 'ppo',
  },
  remax: { advantage: 'remax', objective: 'reinforce' },
  litePpo: { advantage: 'litePpo', objective: 'litePpo' },
  gpg: { advantage: 'gpg', objective: 'gpg' },
  ngrpo: { advantage: 'ngrpo', objective: 'ngrpo' },
  dcpo: { advantage: 'dcpo', objective: 'dcpo' },
  singleStream: { n: 1, advantage: 'singleStream', objective: 'ppo' },
  xrpo: { strategy: 'xrpo', n: 16, advantage: 'xrpo', objective: 'grpo' },
  ttrl: { advantage: 'majorityVote', objective: 'grpo' },

  treePo: { strategy: 'treePo', n: 16, advantage: 'treePo', objective: 'dapo' },
  treeRl: { strategy: 'treeRl', advantage: 'treeRl', objective: 'reinforce' },
  segmentPo: { strategy: 'segmentPo', advantage: 'segmentPo', objective: 'segmentPo' },
  segmentPoChain: { strategy: 'segmentPoChain', advantage: 'segmentPoChain', objective: 'segmentPo' },
  treeGrpo: { strategy: 'treeGrpo', advantage: 'treeGrpo', objective: 'grpo' },
  arpo: { strategy: 'arpo', n: 16, advantage: 'grpo', objective: 'grpo' },
  // The objective weighs by entropy itself, so it takes plain advantages.
  aepo: { strategy: 'aepo', n: 16, advantage: 'grpo', objective: 'aepoAgentic' },
  gigpo: { advantage: 'gigpo', objective: 'ppo' },

  // The paper's rewards are 1 and -1, and ours mostly 1 and 0.
  topr: { advantage: 'reward', advantageOptions: { baseline: 0.5 }, objective: 'topr' },
  aLol: { advantage: 'drGrpo', objective: 'aLol' },
  dpo: { objective: 'dpo' },
  kto: { objective: 'kto' },
  sft: { objective: 'sft' },
};

/**
 * Fills in what the user left open. Options are merged, and those of a part that the user replaced are dropped.
 * The recipe's advantage and objective then count as given.
 */
export function withRecipe<Options extends Choices & { recipe?: string; given: ReadonlySet<string> }>(
  options: Options,
): Options {
  const { recipe: wanted } = options;
  if (wanted === undefined) return options;
  const recipe = Object.entries(RECIPES).find(([name]) => sameName(name, wanted))?.[1];
  if (!recipe) throw invalid('`recipe`', `one of ${Object.keys(RECIPES).join(', ')}`, wanted);

  const given = new Set(options.given);
  const isReplaced = (part: Part) =>
    options.given.has(part) && !sameName(options[part], recipe[part] ?? 'group');
  const filled: Recipe = { n: options.n ?? (isReplaced('strategy') ? undefined : recipe.n) };
  for (const part of PARTS) {
    if (recipe[part] === undefined || isReplaced(part)) continue;
    filled[part] = recipe[part];
    filled[`${part}Options`] = { ...recipe[`${part}Options`], ...options[`${part}Options`] };
    if (part !== 'strategy') given.add(part);
  }
  return { ...options, ...filled, given };
}
