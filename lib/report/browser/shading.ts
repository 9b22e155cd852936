// The colour of a token. One scale holds for the whole page, so that samples and runs can be compared.
import { decimal, signed } from '../../text/format.js';
import type { Sample } from './data.js';
import { type Child, element } from './dom.js';
import { sampledValues } from './outcome.js';

type Quantity = 'entropy' | 'advantage' | 'logprob';

export interface Shading {
  name: string;
  /** Of the tokens from `start` up to `end`, which make one character or more. */
  colour(sample: Sample, start: number, end: number): string;
  legend: Child;
}

export function valueAt(sample: Sample, quantity: Quantity, at: number): number | null {
  return sample.tokens?.[quantity]?.[at] ?? (quantity === 'advantage' ? sample.advantage : null);
}

/** Those for which the samples have values, and then none. */
export function shadingsOf(samples: readonly Sample[]): Shading[] {
  const tokenized = samples.filter(({ tokens }) => tokens);
  const shadings = (['entropy', 'advantage', 'logprob'] as const).flatMap((quantity) => {
    const values = tokenized.flatMap((sample) =>
      quantity === 'advantage' && !sample.tokens?.advantage
        ? (sample.advantage ?? [])
        : sampledValues(sample, quantity),
    );
    if (values.length === 0) return [];
    // A few extreme tokens would leave all the others pale.
    const sizes = Float64Array.from(values, Math.abs).sort();
    const limit = Number(
      (sizes[Math.floor(sizes.length * 0.98)] || sizes[sizes.length - 1] || 1).toPrecision(2),
    );
    return shadingOf(quantity, limit);
  });
  return [...shadings, { name: 'nothing', colour: () => '', legend: null }];
}

function shadingOf(quantity: Quantity, limit: number): Shading {
  const colourOf = (value: number) => {
    const hue = quantity !== 'advantage' ? quantity : value > 0 ? 'gain' : 'loss';
    return `color-mix(in srgb, var(--${hue}) ${Math.round(Math.min(1, Math.abs(value) / limit) * 100)}%, transparent)`;
  };
  const [stops, low, high] = {
    entropy: [[0, limit], '0', `≥ ${decimal(limit)} nats`] as const,
    logprob: [[0, -limit], '0', `≤ ${decimal(-limit)}`] as const,
    advantage: [[-limit, 0, limit], `≤ ${signed(-limit)}`, `≥ ${signed(limit)}`] as const,
  }[quantity];
  const ramp = element('span', { class: 'ramp' });
  ramp.style.background = `linear-gradient(to right, ${stops.map(colourOf).join(', ')})`;
  return {
    name: quantity,
    legend: [element('span', {}, low), ramp, element('span', {}, high)],
    colour(sample, start, end) {
      let strongest = 0;
      for (let at = start; at < end; at++) {
        const value = valueAt(sample, quantity, at) ?? 0;
        if (Math.abs(value) > Math.abs(strongest)) strongest = value;
      }
      return colourOf(strongest);
    },
  };
}
