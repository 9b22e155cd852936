// The ways to get a reward from 0 to 1 out of a judge.
import { CoppiceError, invalid } from '../../../core/errors.js';
import type { GenerateRequest, Policy, Prompt } from '../../../core/policy.js';
import { afterReasoning } from '../../reasoning.js';

export type Scale = readonly [lowest: number, highest: number];

export function instruction(method: 'generate' | 'probability', scale?: Scale): string {
  if (method === 'probability') return 'Answer Yes or No.';
  if (!scale) return 'Give brief reasons, then end with the line "Verdict: yes" or "Verdict: no".';
  return `Give brief reasons, then end with the line "Score: N", where N is from ${scale[0]} (worst) to ${scale[1]} (best).`;
}

export async function generatedVerdict(
  policy: Policy,
  request: GenerateRequest,
  scale?: Scale,
): Promise<number> {
  const [{ text, finishReason }] = await policy.generate(request);
  if (finishReason === 'abort') throw new CoppiceError('ABORTED', 'the judge was aborted');
  // What looks like a verdict in an unfinished reply may be a draft, or the 1 of a 10.
  if (finishReason === 'length') {
    throw new CoppiceError(
      'LIMIT_EXCEEDED',
      `the judge had not finished after ${request.maxTokens} tokens; raise maxTokens`,
    );
  }
  const reply = afterReasoning({ text }).replace(/[*`"]/g, '').trim();
  const reward = scale ? readScore(reply, scale) : readYesOrNo(reply);
  if (reward !== undefined) return reward;
  const expected = scale
    ? `"Score: N" with N from ${scale[0]} to ${scale[1]}`
    : '"Verdict: yes" or "Verdict: no"';
  throw invalid("the end of the judge's reply", expected, reply.slice(-60), 'INVALID_INPUT');
}

/** What follows the last label, or else the whole reply. */
function afterLabel(reply: string, label: RegExp): { rest: string; isLabelled: boolean } {
  const parts = reply.split(label);
  return { rest: parts[parts.length - 1].trim(), isLabelled: parts.length > 1 };
}

function readYesOrNo(reply: string): number | undefined {
  const { rest, isLabelled } = afterLabel(reply, /\bverdict ?:/i);
  // The instruction, repeated, ends in "Verdict: no".
  if (/\byes(?: or |\/)(?:verdict: )?no\W*$/i.test(reply)) return undefined;
  const word = (isLabelled ? /^(yes|no)(?:$|[.,!\n]| [-–—(])/i : /^(yes|no)(?:$|[.,!\n])/i).exec(rest)?.[1];
  return word === undefined ? undefined : Number(word.toLowerCase() === 'yes');
}

function readScore(reply: string, [lowest, highest]: Scale): number | undefined {
  const { rest, isLabelled } = afterLabel(reply, /\bscore ?:/i);
  const match =
    /^(-?\d+(?:\.\d+)?)(?: ?(?:\/|out of) ?(\d+))?(?:\.?$|\.?\s*\n|\. |,? (?=[(a-z])(?!or\b|to\b|out\b))/.exec(
      rest,
    );
  if (!match || (!isLabelled && match[0] !== rest)) return undefined;
  const [score, outOf] = [Number(match[1]), Number(match[2] ?? highest)];
  return score >= lowest && score <= highest && outOf === highest
    ? (score - lowest) / (highest - lowest)
    : undefined;
}

/** P(Yes) / (P(Yes) + P(No)) for the start of the reply. */
export async function probabilityOfYes(policy: Policy, prompt: Prompt, signal: AbortSignal): Promise<number> {
  const completions = typeof prompt === 'string' ? [' Yes', ' No'] : ['Yes', 'No'];
  const scores = await policy.score({ prompt, completions, signal });
  const [yes, no] = scores.map(({ logprobs }) => logprobs.reduce((sum, logprob) => sum + logprob, 0));
  const probability = 1 / (1 + Math.exp(no - yes));
  if (Number.isNaN(probability))
    throw invalid("the judge's logprobs of Yes and No", 'numbers', [yes, no], 'NON_FINITE');
  return probability;
}
