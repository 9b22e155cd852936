// The colour of a token. One scale holds for the whole page, so that samples and runs can be compared.
import { decimal, signed } from '../../text/format.js';
import type { Sample } from '../run/samples.js';
import { allSamples, type Quantity, sampledValues, tasks, valueAt } from './data.js';
import { type Child, element } from './dom.js';

export interface Shading {
  /** Of the tokens that make one character or more. */
  colour(sample: Sample, places: number[]): string;
  legend: Child;
}

/** Those for which the samples have values, and then none. */
export const shadings = new Map<string, Shading>([
  ...(['entropy', 'advantage', 'logprob'] as const).flatMap(createShading),
  ['nothing', { colour: () => '', legend: null }],
]);

function createShading(quantity: Quantity): [string, Shading][] {
  const tokenized = tasks.flatMap(allSamples).filter(({ tokens }) => tokens);
  const values = tokenized.flatMap((sample) =>
    quantity === 'advantage' && !sample.tokens?.advantage
      ? (sample.advantage ?? [])
      : sampledValues(sample, quantity),
  );
  if (values.length === 0) return [];
  // A few extreme tokens would leave all the others pale.
  const sizes = Float64Array.from(values, Math.abs).sort();
  const limit = Number((sizes[Math.floor(sizes.length * 0.98)] || sizes.at(-1) || 1).toPrecision(2));
  const shade = (value: number) => {
    const hue = quantity !== 'advantage' ? quantity : value > 0 ? 'gain' : 'loss';
    return `color-mix(in srgb, var(--${hue}) ${Math.round(Math.min(1, Math.abs(value) / limit) * 100)}%, transparent)`;
  };
  const { stops, low, high } = {
    entropy: { stops: [0, limit], low: '0', high: `≥ ${decimal(limit)} nats` },
    logprob: { stops: [0, -limit], low: '0', high: `≤ ${decimal(-limit)}` },
    advantage: { stops: [-limit, 0, limit], low: `≤ ${signed(-limit)}`, high: `≥ ${signed(limit)}` },
  }[quantity];
  const ramp = element('span.ramp');
  ramp.style.background = `linear-gradient(to right, ${stops.map(shade).join(', ')})`;
  const colour = (sample: Sample, places: number[]) => {
    const each = places.map((at) => valueAt(sample, quantity, at) ?? 0);
    return shade(
      each.reduce((strongest, value) => (Math.abs(value) > Math.abs(strongest) ? value : strongest)),
    );
  };
  return [[quantity, { colour, legend: [low, ramp, high] }]];
}
