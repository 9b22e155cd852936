import type { Policy, Score, ScoreRequest, TokenIds } from '../core/policy.js';

/** Scores each token of a completion at its own temperature. Without any, at the request's. 0 stands for any. */
export async function scoreTokens(
  policy: Pick<Policy, 'score'>,
  { completion, ...request }: Omit<ScoreRequest, 'completions'> & { completion: TokenIds },
  temperatures: ArrayLike<number> | null | undefined,
): Promise<Pick<Score, 'logprobs' | 'entropy'>> {
  const at = async (temperature = request.temperature) =>
    (await policy.score({ ...request, completions: [completion], temperature }))[0];
  const own = Array.from(temperatures ?? []);
  const [first, ...others] = new Set(own.filter(Boolean));
  const { logprobs, entropy } = await at(first);
  for (const temperature of others) {
    const score = await at(temperature);
    for (const [t, each] of own.entries()) {
      if (each !== temperature) continue;
      logprobs[t] = score.logprobs[t];
      if (entropy && score.entropy) entropy[t] = score.entropy[t];
    }
  }
  return { logprobs, entropy };
}
