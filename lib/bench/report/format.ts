// Rates and shares of a benchmark, as text.
import { padded } from '../../text/format.js';
import type { Result } from '../results.js';

export const CEILING_NAMES = {
  flops: 'FMA',
  bf16Ops: 'bf16',
  int8Ops: 'int8',
  bytes: 'memory',
  floor: 'max+exp',
};
export const CEILING_UNITS = { flops: 'FLOP', bf16Ops: 'FLOP', int8Ops: 'OP', bytes: 'B' };

export function rateText(perSecond: number, unit: string): string {
  if (Object.values(CEILING_UNITS).includes(unit)) return `${padded(perSecond / 1e9)} G${unit}/s`;
  return `${perSecond >= 1e6 ? `${padded(perSecond / 1e6)}M` : padded(perSecond)} ${unit}s/s`;
}

export const resultRate = ({ work, seconds }: Result): string =>
  rateText(work.count / seconds.median, work.unit);

export const shareText = (share: number): string => `${(share * 100).toFixed(share < 0.095 ? 1 : 0)}%`;
