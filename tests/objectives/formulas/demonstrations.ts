import {
  aggregate,
  CLIP,
  formula,
  isCorrect,
  mean,
  nll,
  type Options,
  ppo,
  quantile,
  r,
  type Token,
  tokenwise,
  type View,
} from './notation.js';

const isShown = ({ batch }: View, t: Token) => batch.demonstration[t.sequence.index] === 1;
const shown = (view: View) => view.tokens.filter((t) => isShown(view, t));
const successes = ({ batch }: View, t: Token) =>
  t.sequence.group.filter((s) => isCorrect(s) && !batch.demonstration[s.index]).length;
const rollouts = (view: View, o: Options, kept = (_: Token) => true) =>
  aggregate(
    view,
    o,
    (t) => ppo(t, o),
    (t) => !isShown(view, t) && kept(t),
  );
const p = (t: Token) => Math.exp(t.sgL);

export const demonstrations = {
  chord: formula(
    { ...CLIP, mix: 0.1 },
    [{ mix: 0.7 }, { aggregate: 'sequence-mean' }],
    (view, o) => (1 - o.mix) * rollouts(view, o) + o.mix * mean(shown(view), (t) => -p(t) * (1 - p(t)) * t.l),
  ),
  dft: formula(
    {},
    [{ aggregate: 'sequence-mean' }],
    tokenwise((t) => -p(t) * t.l),
  ),
  hpt: formula({ ...CLIP, maxSuccesses: 0, nll: 1 }, [{ maxSuccesses: 1 }, { nll: 0.3 }], (view, o) => {
    const isHard = (t: Token) => successes(view, t) <= o.maxSuccesses;
    return rollouts(view, o, (t) => !isHard(t)) + o.nll * nll(view, (t) => isShown(view, t) && isHard(t));
  }),
  ahpo: formula(
    { ...CLIP, nll: 1 },
    [{ minSuccesses: 1 }, { nll: 0.3 }],
    (view, o) =>
      rollouts(view, o) + o.nll * nll(view, (t) => isShown(view, t) && successes(view, t) < o.minSuccesses),
    { required: { minSuccesses: 2 } },
  ),
  prefixRft: formula({ ...CLIP, dualClip: 3, fraction: 0.2 }, [{ fraction: 0.6 }], (view, o) => {
    const cut = quantile(
      shown(view).map((t) => t.sgH),
      1 - o.fraction,
    );
    return aggregate(view, o, (t) => (isShown(view, t) && t.sgH < cut ? 0 : ppo(t, o)));
  }),
  rlPlus: formula(
    { gamma: 0.5, aggregate: 'sum' },
    [{ gamma: 2 }, { maxLength: 40 }],
    tokenwise((t, o, view) => {
      const expert = (Math.exp(t.l) / ((3 * Math.exp(t.lo) + 1) / 4)) * (1 - p(t)) ** o.gamma;
      return (-t.A * (isShown(view, t) ? expert : r(t))) / o.maxLength;
    }),
    { required: { maxLength: 16 } },
  ),
  ampo: formula(
    { ...CLIP, gamma: 0.1 },
    [{ gamma: 0.5 }],
    (view, o) =>
      rollouts(view, o) + mean(shown(view), (t) => (-t.A * Math.exp(t.l)) / (Math.exp(t.l) + o.gamma)),
  ),
  rexRag: formula(
    { ...CLIP, dualClip: 3 },
    [{ probeShare: 0.8 }],
    tokenwise((t, o, { batch }) => {
      const mixture =
        (1 - o.probeShare) * Math.exp(t.lo) + o.probeShare * Math.exp(batch.probeLogprobs[t.row]);
      return ppo(t, o, Math.exp(t.l) / mixture);
    }),
    { required: { probeShare: 0.12 } },
  ),
};
