import { Groups } from './groups.js';
import { groupMeans } from './statistics.js';
import { alongside, minus, type Vector } from './vector.js';

/** A column is taken for a combination of earlier ones when this share of its squared norm is left. */
const DEPENDENT = 1e-12;

/**
 * What a least-squares fit with an intercept leaves of `targets`. By Gram-Schmidt, which needs no inverse,
 * so constant and repeated columns do no harm. `features` is [row, dimension].
 */
export function residuals(targets: Vector, features: Vector): Vector {
  const width = features.length / targets.length;
  const batch = Groups.whole(targets.length);
  // Absent rows become zeros, which add nothing to a product.
  const centred = (values: Vector) => minus(values, groupMeans(values, batch)).map((value) => value || 0);
  const dot = (a: Vector, b: Vector) => a.reduce((sum, value, row) => sum + value * b[row], 0);
  const basis: Vector[] = [];
  const reduce = (values: Vector) => {
    for (const unit of basis) {
      const along = dot(values, unit);
      for (let row = 0; row < values.length; row++) values[row] -= along * unit[row];
    }
    return values;
  };
  for (let dimension = 0; dimension < width; dimension++) {
    const feature = targets.map((_, row) => features[row * width + dimension]);
    const column = centred(alongside(feature, targets));
    const before = dot(column, column);
    const after = dot(reduce(column), column);
    if (after > DEPENDENT * before) basis.push(column.map((value) => value / Math.sqrt(after)));
  }
  return alongside(reduce(centred(targets)), targets);
}
