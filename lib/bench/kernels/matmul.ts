// The decoder's matrix product, on weights that were packed beforehand.
import type { Case, CaseSettings, Variant } from '../case.js';
import { bytesPerValue, matrixOf, noise, normals, valuesOf } from '../random.js';
import { verifyMatrix } from '../verify.js';
import { type Problem, prepared } from './problem.js';
import { product } from './products.js';

const VARIANTS: readonly Variant[] = ['f32', 'bf16', 'f16', 'int8'];

export const bytesPerWeight = (variant: Variant) => (variant === 'int8' ? 1 : bytesPerValue(variant));

function matmulProblem(rows: number, inputs: number, outputs: number, variant: Variant) {
  const int8 = variant === 'int8';
  const input = {
    input: matrixOf(normals(rows * inputs, 1, 1), inputs, 'f32'),
    weight: matrixOf(noise(outputs * inputs, inputs ** -0.5, 2), inputs, int8 ? 'bf16' : variant),
    int8,
  };
  const expected = product(valuesOf(input.input), valuesOf(input.weight), inputs);
  // Outputs have a deviation of 1. Rounding to 7 and 8 bits moves them by 0.02, and by 0.12 once in 10^9.
  const absolute = int8 ? 0.2 : 1e-6 * Math.sqrt(inputs + 64);
  return {
    input,
    rotating: ['weight'],
    verify: ({ output }) => verifyMatrix('output', output, expected, outputs, { absolute }),
    probe: () => ({ kind: 'linear', bytes: outputs * inputs * bytesPerWeight(variant), arguments: input }),
  } satisfies Problem<typeof input>;
}

export function matmulCases({ shape, dtypes = VARIANTS, ...settings }: CaseSettings): Case[] {
  return (settings.matmul ?? [[shape.hidden, shape.mlpIn]]).flatMap(([inputs, outputs]) =>
    settings.rows.flatMap((rows) =>
      dtypes.map((variant): Case => {
        const count = 2 * rows * inputs * outputs;
        const int8 = variant === 'int8';
        return {
          race: `matmul/${rows}x${inputs}x${outputs}`,
          variant,
          contract: 'matmul',
          amount: { count, unit: int8 ? 'OP' : 'FLOP' },
          phases: [
            { [int8 ? 'int8Ops' : 'flops']: count, bytes: inputs * outputs * bytesPerWeight(variant) },
          ],
          heldBytes: 4 * (inputs * outputs + rows * (inputs + outputs)),
          hasGpuKernel: !int8,
          prepare: (rotation) => prepared(matmulProblem(rows, inputs, outputs, variant), rotation),
        };
      }),
    ),
  );
}
