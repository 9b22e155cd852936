import { demonstrations } from './demonstrations.js';
import { masks } from './masks.js';
import type { Formula } from './notation.js';
import { preferences } from './preferences.js';
import { regularized } from './regularized.js';
import { standard } from './standard.js';
import { trustRegions } from './trust-regions.js';

export const FORMULAS: Record<string, Formula> = {
  ...standard,
  ...trustRegions,
  ...masks,
  ...regularized,
  ...demonstrations,
  ...preferences,
};
