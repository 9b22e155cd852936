// The input's columns as they are copied to the output, with types from the whole input.

import { booleanIn, numberIn } from '../../data/cells.js';
import { type Shape, struct, withFields } from '../../data/export/shape.js';
import { claimName } from '../../data/run/columns.js';
import { ownField, type Row } from '../../text/record.js';

type Kind = 'int' | 'float' | 'bool' | 'string';

/** Neither 007 nor a 64-bit id, which a number would not give back. */
const INTEGER = /^-?(0|[1-9]\d{0,14})$/;
const FRACTION = /^-?(0|[1-9]\d*)([.,]\d+(e[+-]?\d\d?)?|e[+-]\d\d?)$/i;
const MAY_BE_THOUSANDS = /^-?[1-9]\d{0,2},\d{3}$/;

function inferKind(text: string): Kind {
  if (INTEGER.test(text)) return 'int';
  if (FRACTION.test(text) && !MAY_BE_THOUSANDS.test(text)) return 'float';
  return /^(true|false)$/i.test(text) ? 'bool' : 'string';
}

export interface InputColumn {
  name: string;
  shape: Shape;
  valueIn(row: Row): unknown;
}

export class InputColumns {
  private readonly shape = struct({});
  /** What each column's text could be read as. Undefined once a cell is not text, as it never is in CSV. */
  private kinds: Map<string, Kind> | undefined = new Map();

  add(row: Row): void {
    withFields(this.shape, row, false);
    for (const [name, value] of this.kinds ? Object.entries(row) : []) {
      if (value === null || value === '') continue;
      if (typeof value !== 'string') this.kinds = undefined;
      else if (this.kinds) {
        const kind = inferKind(value.trim());
        const before = this.kinds.get(name) ?? kind;
        const areNumbers = [kind, before].every((each) => each === 'int' || each === 'float');
        this.kinds.set(name, kind === before ? kind : areNumbers ? 'float' : 'string');
      }
    }
  }

  /** A name that is `taken`, in any letter case, gets the prefix input_. */
  columns(taken: string[], mayConvert: (name: string, kind: Kind) => boolean): InputColumn[] {
    const names = new Set(taken);
    return Array.from(this.shape.fields, ([source, shape]) => {
      const name = claimName(source, names);
      const cellIn = (row: Row) => ownField(row, source) ?? null;
      const kind = this.kinds?.get(source) ?? 'string';
      if (kind === 'string' || !mayConvert(source, kind)) return { name, shape, valueIn: cellIn };
      const convert = kind === 'bool' ? booleanIn : numberIn;
      const valueIn = (row: Row) => (cellIn(row) ? convert({ path: [source], value: row[source] }) : null);
      return { name, shape: { kind }, valueIn };
    });
  }
}
