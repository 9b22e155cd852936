import {
  type Formula,
  formula,
  isCorrect,
  mean,
  nll,
  type Options,
  type Sequence,
  sigmoid,
  sum,
  type View,
} from './notation.js';

const D = (y: number) => -Math.log(sigmoid(y));
const S = (s: Sequence) => sum(s.tokens, (t) => t.l - t.lr);
const total = (s: Sequence) => sum(s.tokens, (t) => t.l);
const average = (s: Sequence) => mean(s.tokens, (t) => t.l);

type PairLoss = (chosen: Sequence, rejected: Sequence, o: Options) => number;

function pairsOf({ batch, sequences }: View, name = 'pairs'): Sequence[][] {
  const order: number[] = [...(batch[name] ?? sequences.keys())];
  return order.flatMap((index, at) => (at % 2 === 0 ? [[sequences[index], sequences[order[at + 1]]]] : []));
}

/** A pair with an empty side counts as 0. */
const pairwise =
  (loss: PairLoss, name?: string): Formula['loss'] =>
  (view, o) =>
    mean(pairsOf(view, name), ([a, b]) =>
      a.tokens.length > 0 && b.tokens.length > 0 ? (view.batch.weights?.[a.index] ?? 1) * loss(a, b, o) : 0,
    );

function chosenNll(view: View): number {
  const chosen = new Set(pairsOf(view).map(([a]) => a));
  return nll(view, (t) => chosen.has(t.sequence));
}

const BETA = { beta: 0.1 };
const withBeta = (loss: (beta: number, S1: number, S2: number) => number) =>
  formula(
    BETA,
    [{ beta: 0.7 }],
    pairwise((a, b, o) => loss(o.beta, S(a), S(b))),
  );
const logistic = pairwise((a, b, o) => D(o.beta * (S(a) - S(b))));
const flipped = pairwise((a, b, o) => D(-o.beta * (S(a) - S(b))));
const regression = formula(
  { eta: 1 },
  [{ eta: 30 }],
  pairwise((a, b, o) => {
    const [S1, S2] = [a, b].map((s) => sum(s.tokens, (t) => t.l - t.lo));
    return (S1 - S2 - o.eta * (a.R - b.R)) ** 2;
  }),
);

export const preferences = {
  dpo: formula(
    { ...BETA, labelSmoothing: 0 },
    [{ beta: 0.7 }, { labelSmoothing: 0.2 }],
    (view, o) => (1 - o.labelSmoothing) * logistic(view, o) + o.labelSmoothing * flipped(view, o),
  ),
  robustDpo: formula(
    { ...BETA, labelSmoothing: 0.1 },
    [{ beta: 0.7 }, { labelSmoothing: 0.3 }],
    (view, { labelSmoothing: e, ...o }) => ((1 - e) * logistic(view, o) - e * flipped(view, o)) / (1 - 2 * e),
  ),
  hinge: withBeta((beta, S1, S2) => Math.max(0, 1 - beta * (S1 - S2))),
  ipo: formula(
    { ...BETA, average: true },
    [{ beta: 0.7 }, { average: false }],
    pairwise((a, b, o) => {
      const [S1, S2] = [a, b].map((s) => S(s) / (o.average ? s.tokens.length : 1));
      return (S1 - S2 - 1 / (2 * o.beta)) ** 2;
    }),
  ),
  sppo: withBeta((beta, S1, S2) => (S1 - 1 / (2 * beta)) ** 2 + (S2 + 1 / (2 * beta)) ** 2),
  bco: withBeta((beta, S1, S2) => D(beta * S1) + D(-beta * S2)),
  nca: withBeta((beta, S1, S2) => D(beta * S1) + D(-beta * S1) / 2 + D(-beta * S2) / 2),
  apoZero: withBeta((beta, S1, S2) => sigmoid(-beta * S1) + sigmoid(beta * S2)),
  apoDown: withBeta((beta, S1, S2) => sigmoid(beta * S1) + sigmoid(-beta * (S1 - S2))),
  tpo: withBeta((beta, S1, S2) => D(beta * (S1 - S2))),
  kto: formula(
    { ...BETA, desirableWeight: 1, undesirableWeight: 1 },
    [{ beta: 0.7 }, { desirableWeight: 2 }, { undesirableWeight: 0.5 }],
    ({ batch, sequences, groups }, o) => {
      const z = Math.max(
        0,
        mean(groups.flat(), (s) => batch.mismatchedScores[s.index]),
      );
      const loss = (s: Sequence) =>
        isCorrect(s)
          ? o.desirableWeight * sigmoid(-o.beta * (S(s) - z))
          : o.undesirableWeight * sigmoid(o.beta * (S(s) - z));
      return sum(groups.flat(), loss) / sequences.length;
    },
  ),
  cpo: formula(
    { ...BETA, nll: 1 },
    [{ beta: 0.7 }, { nll: 0.2 }],
    (view, o) => pairwise((a, b) => D(o.beta * (total(a) - total(b))))(view, o) + o.nll * chosenNll(view),
  ),
  simpo: formula(
    { ...BETA, margin: 0.5 },
    [{ beta: 2 }, { margin: 1.4 }],
    pairwise((a, b, o) => D(o.beta * (average(a) - average(b)) - o.margin)),
  ),
  orpo: formula(BETA, [{ beta: 0.7 }], (view, o) => {
    const odds = (s: Sequence) => average(s) - Math.log(1 - Math.exp(average(s)));
    return chosenNll(view) + o.beta * pairwise((a, b) => D(odds(a) - odds(b)))(view, o);
  }),
  rebel: regression,
  refuel: regression,
  copg: formula(
    BETA,
    [{ beta: 0.7 }],
    pairwise((a, b, o) => -(a.R - b.R - (o.beta * (S(a) - S(b))) / 2) * (S(a) - S(b))),
  ),
  inpo: formula(
    { eta: 0.005, mix: 1 / 3 },
    [{ eta: 0.5 }, { mix: 0.9 }],
    pairwise((a, b, o) => {
      const [S1, S2] = [a, b].map((s) => sum(s.tokens, (t) => t.l - o.mix * t.lr - (1 - o.mix) * t.lo));
      return (S1 - S2 - 1 / (2 * o.eta)) ** 2;
    }),
  ),
  opaDpo: formula(
    { ...BETA, imageWeight: 0.2, anchorWeight: 1, anchorValue: 0 },
    [{ beta: 0.7 }, { imageWeight: 1 }, { anchorWeight: 0.3 }, { anchorValue: 0.5 }],
    (view, o) =>
      logistic(view, o) +
      o.imageWeight * pairwise((a, b) => D(o.beta * (S(a) - S(b))), 'imagePairs')(view, o) +
      o.anchorWeight * pairwise((a) => D(o.beta * S(a) - o.anchorValue))(view, o),
  ),
  drpo: formula(
    { tau: 10, lambda: 0.1, beta: 1000, delta: 1e-4 },
    [{ tau: 0.5 }, { lambda: 1 }, { maxLength: 100 }, { beta: 3 }, { delta: 5 }],
    ({ tokens, groups }, o) => {
      const discriminative = (group: Sequence[]) => {
        const [correct, wrong] = [group.filter(isCorrect), group.filter((s) => !isCorrect(s))];
        if (correct.length === 0 || wrong.length === 0) return 0;
        const weight = (s: Sequence) => Math.exp((1 - s.tokens.length / o.maxLength) / o.lambda);
        return (
          o.tau * Math.log(sum(wrong, (s) => Math.exp(average(s) / o.tau))) -
          sum(correct, (s) => weight(s) * average(s)) / sum(correct, weight)
        );
      };
      const [K, sgK] = [mean(tokens, (t) => t.lo - t.l), mean(tokens, (t) => t.lo - t.sgL)];
      return mean(groups, discriminative) + Math.max(0, o.beta * (sgK - o.delta)) * K;
    },
    {
      required: { maxLength: 16 },
      // The penalty acts only when the policy has fallen below the old one on average.
      inputs: (batch) => ({ oldLogprobs: batch.oldLogprobs?.map((lo) => lo + 0.2) }),
    },
  ),
  flowOfReasoning: formula(
    { logZ: null },
    [{ logZ: 3 }],
    ({ batch, sequences, groups }, o) => {
      const y = (s: Sequence) => total(s) - Math.log(s.R) - batch.backwardLogprobs[s.index];
      return sum(groups.flat(), (s) => (y(s) + (o.logZ ?? -mean(s.group, y))) ** 2) / sequences.length;
    },
    { inputs: (batch) => ({ rewards: batch.rewards?.map(Math.exp) }) },
  ),
};
