// A log, streamed once into one number for each row and role. Text and token lists are not kept.
import type { Vector } from '../../advantages/math/vector.js';
import { CoppiceError } from '../../core/errors.js';
import { type Cell, columnList, NO_COLUMN } from '../../data/columns.js';
import { openSource } from '../../data/sources/options.js';
import type { DataSource } from '../../data/sources/source.js';
import { atPlace, badInput, type Row } from '../../text/record.js';
import type { LogOptions } from './options.js';
import { cellFinder, columnNames, LOG_ROLES, type LogMap, type LogRole } from './roles.js';

export type Warn = (message: string) => void;

/** `withLog` finds the row's place by reading up to it, so that no places need be kept. */
export class RowError extends CoppiceError {
  constructor(
    readonly row: number,
    message: string,
  ) {
    super('INVALID_INPUT', message);
  }
}

/** Opens the input of a job for as long as it runs. */
export async function withLog<T>(options: LogOptions, warn: Warn, job: (log: Log) => Promise<T>): Promise<T> {
  // The reward's column is how a CSV file's header is told from a title.
  const map = options.map.reward === undefined ? {} : { reward: options.map.reward };
  const log = new Log(await openSource({ ...options, map }, { onWarning: warn }), options, warn);
  try {
    return await job(log);
  } catch (error) {
    if (!(error instanceof RowError)) throw error;
    await log.revisit((_, row) => {
      if (row === error.row) throw error;
    });
    throw badInput(`${log.source.name}: ${error.message}`);
  } finally {
    await log.source.close();
  }
}

class Column {
  /** As the file spells it. Undefined until a row has the column. */
  name: string | undefined;
  /** The first bad cell. It matters only once the column is used. */
  fault: RowError | undefined;
  /** NaN where the cell is empty or bad. Longer than the log while it grows. */
  #values = new Float64Array();
  /** Equal labels get equal numbers. */
  readonly #labels = new Map<string, number>();

  constructor(
    private readonly role: LogRole,
    private readonly find: (row: Row) => Cell | undefined,
  ) {}

  add(row: Row, index: number, findMask: () => Cell | undefined): void {
    try {
      const cell = this.find(row);
      if (!cell) return;
      this.name ??= cell.path.join('.');
      if (index >= this.#values.length) this.resized(2 * index + 1024);
      const value = LOG_ROLES[this.role].read(cell, findMask);
      if (typeof value === 'string' && !this.#labels.has(value)) this.#labels.set(value, this.#labels.size);
      this.#values[index] = typeof value === 'string' ? (this.#labels.get(value) as number) : value;
    } catch (error) {
      if (!(error instanceof CoppiceError)) throw error;
      this.fault ??= new RowError(index, error.message);
    }
  }

  resized(length: number): Vector {
    if (length === this.#values.length) return this.#values;
    const kept = this.#values.subarray(0, length);
    this.#values = new Float64Array(length).fill(NaN);
    this.#values.set(kept);
    return this.#values;
  }
}

export class Log {
  rows = 0;
  /** Records that could not be parsed, with `skipBadRows`. */
  skipped = 0;
  /** The column of each role that has been used. */
  readonly used: LogMap = {};
  readonly #columns = new Map<LogRole, Column>();
  #firstRow: Row = {};

  constructor(
    readonly source: DataSource,
    readonly options: LogOptions,
    readonly warn: Warn,
  ) {}

  /** Throws unless it has rewards, and every column that the user named. */
  async read(roles: LogRole[], visit: (row: Row) => void): Promise<void> {
    const { source, options } = this;
    const findMask = this.finder('mask');
    for (const role of roles)
      if (this.#names(role).length > 0) this.#columns.set(role, new Column(role, this.finder(role)));
    const add = (row: Row) => {
      if (this.rows === 0) this.#firstRow = row;
      const mask = () => findMask(row);
      for (const column of this.#columns.values()) column.add(row, this.rows, mask);
      visit(row);
      this.rows++;
    };
    for await (const records of source.batches()) {
      for (const record of records) {
        if ('problem' in record && options.skipBadRows) this.skipped++;
        else atPlace(record, add);
      }
    }
    if (this.rows === 0) throw badInput(`${source.name} has no rows`);
    const named = roles.filter((role) => (options.map[role] ?? NO_COLUMN) !== NO_COLUMN);
    for (const role of [...named, 'reward' as const]) if (!this.has(role)) throw this.missing(role);
  }

  /** Reads the rows again, until `visit` gives false. What it throws gets the row's place. */
  async revisit(visit: (row: Row, index: number) => unknown): Promise<void> {
    let index = 0;
    for await (const records of this.source.batches()) {
      for (const record of records)
        if ('row' in record && atPlace(record, (row) => visit(row, index++)) === false) return;
    }
  }

  finder(role: LogRole): (row: Row) => Cell | undefined {
    return cellFinder(role, this.#names(role));
  }

  has(role: LogRole): boolean {
    const column = this.#columns.get(role);
    return (column?.name ?? column?.fault) !== undefined;
  }

  /** NaN in rows without a value, and undefined if no row has one. */
  sparse(role: LogRole): Vector | undefined {
    const column = this.#columns.get(role);
    if (!column || !this.has(role)) return undefined;
    if (column.fault && !(this.options.skipBadRows && column.name)) throw column.fault;
    this.used[role] = column.name;
    return column.resized(this.rows);
  }

  /** With a value in every row for which `isNeeded` holds. */
  complete(role: LogRole, isNeeded: (row: number) => boolean = () => true): Vector {
    const values = this.sparse(role);
    if (!values) throw this.missing(role);
    const gap = values.findIndex((value, row) => Number.isNaN(value) && isNeeded(row));
    if (gap >= 0) throw new RowError(gap, `field '${this.used[role]}': expected a value, got none`);
    return values;
  }

  /** `others` would serve as well. */
  missing(role: LogRole, ...others: LogRole[]): CoppiceError {
    const names = [role, ...others].flatMap((each) => this.#names(each).slice(0, 1));
    return badInput(
      `${this.source.name} has no ${role}: expected values in '${names.join("' or '") || role}', got the ` +
        `columns ${columnList(this.#firstRow)}; name its column with \`map: ${role}=COLUMN\``,
    );
  }

  #names(role: LogRole): string[] {
    return columnNames(role, this.options.map, this.source.run);
  }
}
