// The decoder's matrix product, on weights that were packed beforehand.
import { type Case, type CaseSettings, type Variant, variantParts } from '../case.js';
import { BYTES_PER_VALUE, noise, normals, toFloats, toMatrix } from '../inputs.js';
import { VARIANTS } from '../options.js';
import { near } from '../verify.js';
import { fromProblem, type Problem } from './problem.js';
import { product } from './reference.js';

function matmulProblem(rows: number, inputs: number, outputs: number, variant: Variant) {
  const { precision, dtype } = variantParts(variant);
  const int8 = precision === 'int8';
  const values = normals(rows * inputs, 1, 1);
  const input = {
    // Rounded already, so that the exact product is the answer, for a user's kernel too.
    input: toMatrix(precision === 'bf16' ? toFloats(toMatrix(values, inputs, 'bf16')) : values, inputs),
    weight: toMatrix(noise(outputs * inputs, inputs ** -0.5, 2), inputs, dtype),
    int8,
  };
  const expected = product(toFloats(input.input), toFloats(input.weight), inputs);
  // Outputs have a deviation of 1. Rounding to 7 and 8 bits moves them by 0.02, and by 0.12 once in 10^9.
  const absolute = int8 ? 0.2 : 1e-6 * Math.sqrt(inputs + 64);
  return {
    input,
    rotating: ['weight'],
    expect: () => ({ output: near(expected, { absolute }, outputs) }),
    probe: () => ({
      kind: 'linear',
      bytes: outputs * inputs * BYTES_PER_VALUE[variant],
      arguments: { ...input, precision },
    }),
  } satisfies Problem<typeof input>;
}

function matmulCase(rows: number, [inputs, outputs]: readonly number[], variant: Variant): Case {
  const count = 2 * rows * inputs * outputs;
  const { precision, ceiling } = variantParts(variant);
  return {
    group: `matmul/${rows}x${inputs}x${outputs}`,
    variant,
    contract: 'matmul',
    amount: { count, unit: precision === 'int8' ? 'OP' : 'FLOP' },
    phases: [{ [ceiling]: count, bytes: inputs * outputs * BYTES_PER_VALUE[variant] }],
    heldBytes: 4 * (inputs * outputs + rows * (inputs + outputs)),
    hasGpuKernel: precision === 'exact',
    prepare: fromProblem(() => matmulProblem(rows, inputs, outputs, variant)),
  };
}

export function matmulCases({ shape, dtypes = [...VARIANTS], matmul, rows }: CaseSettings): Case[] {
  return (matmul ?? [[shape.hidden, shape.mlpIn]]).flatMap((weight) =>
    rows.flatMap((count) => dtypes.map((variant) => matmulCase(count, weight, variant))),
  );
}
