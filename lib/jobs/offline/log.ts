// A log, streamed once into one number for each row and role. Text and token lists are not kept.
import type { Vector } from '../../advantages/math/vector.js';
import { CoppiceError } from '../../core/errors.js';
import { type Cell, columnList, NO_COLUMN } from '../../data/columns.js';
import { openSource } from '../../data/sources/options.js';
import type { DataSource } from '../../data/sources/source.js';
import { atPlace, type Row } from '../../text/record.js';
import type { LogOptions } from './options.js';
import { type CellContext, cellFinder, columnNames, LOG_ROLES, type LogMap, type LogRole } from './roles.js';

export type Warn = (message: string) => void;

/** Opens the input of a job for as long as it runs. */
export async function withSource<T>(
  options: LogOptions,
  onWarning: Warn,
  job: (source: DataSource) => Promise<T>,
): Promise<T> {
  // The reward's column is how a CSV file's header is told from a title.
  const { reward } = options.map;
  const source = await openSource({ ...options, map: reward === undefined ? {} : { reward } }, { onWarning });
  try {
    return await job(source);
  } finally {
    await source.close();
  }
}

interface Column extends CellContext {
  find(row: Row): Cell | undefined;
  read(cell: Cell, context: CellContext): number;
  /** As the file spells it. Undefined until a row has the column. */
  name?: string;
  /** NaN where the cell is empty or bad. Longer than the log while it grows. */
  values: Vector;
  /** The first bad cell. It matters only once the column is used. */
  fault?: { row: number; message: string };
}

export class Log {
  rows = 0;
  /** Records that could not be parsed, with `skipBadRows`. */
  skipped = 0;
  /** The column of each role that has been used. */
  readonly used: LogMap = {};
  private readonly columns = new Map<LogRole, Column>();
  private firstRow: Row = {};
  private lastRow: Row = {};

  constructor(
    readonly source: DataSource,
    readonly options: LogOptions,
    readonly warn: Warn,
    private readonly roles: LogRole[],
  ) {}

  /** Throws unless it has rewards, and every column that the user named. */
  async read(visit: (row: Row) => void): Promise<void> {
    const { source, options, roles } = this;
    const findMask = this.finder('mask');
    const mask = () => findMask(this.lastRow);
    for (const role of roles.filter((each) => this.names(each).length > 0)) {
      const { read } = LOG_ROLES[role];
      this.columns.set(role, {
        find: this.finder(role),
        read,
        mask,
        labels: new Map(),
        values: new Float64Array(),
      });
    }
    for await (const records of source.batches()) {
      for (const record of records) {
        if ('problem' in record && options.skipBadRows) this.skipped++;
        else visit(this.add(atPlace(record, (row) => row)));
      }
    }
    if (this.rows === 0) throw new CoppiceError('INVALID_INPUT', `${source.name} has no rows`);
    const named = roles.filter((role) => (options.map[role] ?? NO_COLUMN) !== NO_COLUMN);
    for (const role of [...named, 'reward' as const]) if (!this.has(role)) throw this.missing(role);
  }

  finder(role: LogRole): (row: Row) => Cell | undefined {
    return cellFinder(role, this.names(role));
  }

  private names(role: LogRole): string[] {
    return columnNames(role, this.options.map, this.source.run);
  }

  private add(row: Row): Row {
    this.lastRow = row;
    if (this.rows === 0) this.firstRow = row;
    for (const column of this.columns.values()) {
      try {
        const cell = column.find(row);
        if (!cell) continue;
        column.name ??= cell.path.join('.');
        if (this.rows >= column.values.length) column.values = padded(column.values, 2 * this.rows + 1024);
        column.values[this.rows] = column.read(cell, column);
      } catch (error) {
        if (!(error instanceof CoppiceError)) throw error;
        column.fault ??= { row: this.rows, message: error.message };
      }
    }
    this.rows++;
    return row;
  }

  has(role: LogRole): boolean {
    const column = this.columns.get(role);
    return column?.name !== undefined || column?.fault !== undefined;
  }

  /** The first of `roles` that the log has. One that the user mapped goes before those found by name. */
  firstOf(...roles: LogRole[]): LogRole | undefined {
    const present = roles.filter((role) => this.has(role));
    return present.find((role) => this.options.map[role] !== undefined) ?? present[0];
  }

  /** NaN in rows without a value, and undefined if no row has one. */
  async sparse(role: LogRole): Promise<Vector | undefined> {
    const column = this.columns.get(role);
    if (!column || !this.has(role)) return undefined;
    const { fault } = column;
    if (fault && !(this.options.skipBadRows && column.name))
      throw await this.errorAt(fault.row, fault.message);
    this.used[role] = column.name;
    if (column.values.length !== this.rows) column.values = padded(column.values, this.rows);
    return column.values;
  }

  /** With a value in every row for which `isNeeded` holds. */
  async complete(role: LogRole, isNeeded: (row: number) => boolean = () => true): Promise<Vector> {
    const values = await this.sparse(role);
    if (!values) throw this.missing(role);
    const gap = values.findIndex((value, row) => Number.isNaN(value) && isNeeded(row));
    if (gap >= 0) throw await this.errorAt(gap, `field '${this.used[role]}': expected a value, got none`);
    return values;
  }

  /** `others` would serve as well. */
  missing(role: LogRole, ...others: LogRole[]): CoppiceError {
    const names = [role, ...others].flatMap((each) => this.names(each).slice(0, 1));
    return new CoppiceError(
      'INVALID_INPUT',
      `${this.source.name} has no ${role}: expected values in '${names.join("' or '") || role}', got the ` +
        `columns ${columnList(this.firstRow)}; name its column with \`map: ${role}=COLUMN\``,
    );
  }

  /** Streams the rows again, in the same order. */
  async *again(): AsyncGenerator<{ where: string; row: Row }[]> {
    for await (const records of this.source.batches()) yield records.filter((record) => 'row' in record);
  }

  /** Finds the row's place by reading up to it, so that no places need be kept. */
  async errorAt(row: number, message: string): Promise<CoppiceError> {
    let before = 0;
    for await (const records of this.again()) {
      const record = records[row - before];
      if (record) return new CoppiceError('INVALID_INPUT', `${record.where}: ${message}`);
      before += records.length;
    }
    return new CoppiceError('INVALID_INPUT', `${this.source.name}: ${message}`);
  }
}

function padded(values: Vector, length: number): Vector {
  const copy = new Float64Array(length).fill(NaN);
  copy.set(values.subarray(0, length));
  return copy;
}
