// What a model rounds, and to what. Each combination is a model of its own, with its own exact bits.
import { createHash } from 'node:crypto';
import * as s from '../core/schema.js';
import { splitFingerprint } from '../model/fingerprint.js';

export const PRECISIONS = ['exact', 'bf16', 'int8'] as const;
export const KV_DTYPES = ['f32', 'f16', 'bf16', 'int8'] as const;
export type Precision = (typeof PRECISIONS)[number];
export type KvDtype = (typeof KV_DTYPES)[number];

export type Numerics = { precision: Precision; kvDtype: KvDtype };
export const NUMERICS = ['precision', 'kvDtype'] as const;

export const numericsFields = {
  /** Of the matrix products. Default 'exact'. The others run on the CPU, and are close to the checkpoint. */
  precision: s.optional(s.oneOf(PRECISIONS)),
  /** Of the cached keys and values. Default: 'f32' under 'exact', and 'f16' otherwise. */
  kvDtype: s.optional(s.oneOf(KV_DTYPES)),
};

export const EXACT: Numerics = { precision: 'exact', kvDtype: 'f32' };

/** With the defaults. That of a lower precision is f16: eight times nearer than bf16, and its overflow is an error. */
export function numericsOf({ precision = 'exact', kvDtype }: Partial<Numerics>): Numerics {
  return { precision, kvDtype: kvDtype ?? (precision === 'exact' ? 'f32' : 'f16') };
}

/** The options in which the two differ. What either leaves out is not compared. */
export function differingNumerics(
  a: Partial<Record<keyof Numerics, string>>,
  b: typeof a,
): (keyof Numerics)[] {
  return NUMERICS.filter((name) => a[name] !== undefined && b[name] !== undefined && a[name] !== b[name]);
}

/** Stored runs hold these, so they never change. */
export function fingerprintAt({ precision, kvDtype }: Numerics, ofCheckpoint: string): string {
  const name = kvDtype === 'f32' ? precision : `${precision}/${kvDtype}`;
  if (name === 'exact') return ofCheckpoint;
  const [hash, ...overrides] = splitFingerprint(ofCheckpoint);
  return [createHash('sha256').update(`${name}${hash}`).digest('hex'), ...overrides].join('+');
}
