/** The share of the full rate, from the share of the steps after the warm-up that is done. */
const SHAPES = {
  constant: () => 1,
  linear: (done: number) => 1 - done,
  cosine: (done: number) => (1 + Math.cos(Math.PI * done)) / 2,
};

export type Schedule = keyof typeof SHAPES;
export const SCHEDULES = Object.keys(SHAPES) as Schedule[];

interface Rates {
  learningRate: number;
  warmupSteps: number;
  schedule: Schedule;
}

/** For all the updates of a step, which counts from 1. It is never 0, so that no batch is wasted. */
export function rateAt(step: number, steps: number, { learningRate, warmupSteps, schedule }: Rates): number {
  if (step <= warmupSteps) return (learningRate * step) / warmupSteps;
  return learningRate * SHAPES[schedule]((step - 1 - warmupSteps) / (steps - warmupSteps));
}
