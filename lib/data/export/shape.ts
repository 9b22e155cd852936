// The nested type of exported values, widened row by row, so that one schema holds them all.
import { isRow } from '../../text/record.js';

/** `unknown` has met only nulls. `json` holds values that no other shape holds together. */
export type Shape =
  { kind: 'unknown' | 'string' | 'bool' | 'int' | 'float' | 'json' } | { kind: 'list'; item: Shape } | Struct;

export interface Struct {
  kind: 'struct';
  fields: Map<string, Shape>;
}

export const UNKNOWN: Shape = { kind: 'unknown' };
export const FLOAT: Shape = { kind: 'float' };
const JSON_TEXT: Shape = { kind: 'json' };

export function struct(fields: Record<string, Shape>): Struct {
  return { kind: 'struct', fields: new Map(Object.entries(fields)) };
}

/**
 * The shape that holds `value` too; `shape` may be changed in place. A struct gives every object all its fields,
 * in one order, and a chat template would print them. So with `isExact`, objects that differ become JSON.
 */
function widened(shape: Shape, value: unknown, isExact: boolean): Shape {
  if (value === null || value === undefined || shape.kind === 'json') return shape;
  if (Array.isArray(value)) {
    if (shape.kind !== 'list' && shape.kind !== 'unknown') return JSON_TEXT;
    const item = shape.kind === 'list' ? shape.item : UNKNOWN;
    return { kind: 'list', item: value.reduce((all, each) => widened(all, each, isExact), item) };
  }
  if (isRow(value)) {
    if (shape.kind === 'unknown') return withFields(struct({}), value, isExact);
    if (shape.kind !== 'struct') return JSON_TEXT;
    const differs = isExact && Object.keys(value).join('\0') !== [...shape.fields.keys()].join('\0');
    return differs ? JSON_TEXT : withFields(shape, value, isExact);
  }
  const kind = scalarKind(value);
  if (shape.kind === kind || (shape.kind === 'float' && kind === 'int')) return shape;
  if (shape.kind === 'unknown' || (shape.kind === 'int' && kind === 'float')) return { kind };
  return JSON_TEXT;
}

/** Widens each field, and adds those that are new. */
export function withFields(shape: Struct, value: object, isExact: boolean): Struct {
  for (const [name, field] of Object.entries(value)) {
    shape.fields.set(name, widened(shape.fields.get(name) ?? UNKNOWN, field, isExact));
  }
  return shape;
}

function scalarKind(value: unknown): 'string' | 'bool' | 'int' | 'float' {
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'int' : 'float';
  return typeof value === 'boolean' ? 'bool' : 'string';
}

/** Whether Parquet holds it as lists and structs, with no JSON text. */
export function isTyped(shape: Shape): boolean {
  if (shape.kind === 'list') return isTyped(shape.item);
  if (shape.kind === 'struct') return shape.fields.size > 0 && [...shape.fields.values()].every(isTyped);
  return shape.kind !== 'json';
}
