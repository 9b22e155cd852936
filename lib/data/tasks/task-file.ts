import { CoppiceError, describe } from '../../core/errors.js';
import { atPlace, badInput, type Row, type SourceRecord } from '../../text/record.js';
import { fieldName, findCell, inferRole, missingCell } from '../columns.js';
import type { DataSource } from '../sources/source.js';
import { PromptShape } from './prompt-shape.js';
import { replyText, standInAnswer, type Task, type TaskRules, toTask } from './task.js';

export interface TaskFileOptions extends Omit<TaskRules, 'shape'> {
  /** Default: no option shapes the prompts. */
  shape?: PromptShape;
  /** Makes the answer required. Returns what was expected when it cannot use this one. */
  checkAnswer?: (answer: unknown) => string | undefined;
  /** Returns what is wrong with the row, if anything. */
  checkRow?: (row: Row, answer: unknown) => string | undefined;
  /** Other rows are passed over, though they count in the numbering. */
  isWanted?: (row: Row) => boolean;
}

export interface ReadOptions {
  /** No row is judged beyond this many tasks. */
  limit?: number;
  /** With it, malformed rows are reported here and skipped. Without it, the first one throws. */
  onBadRow?: (problem: string) => void;
  /** Sees every row that parses, usable or not, and beyond the limit too. */
  onRow?: (row: Row) => void;
  /** An earlier pass found no id twice. */
  hasUniqueIds?: boolean;
}

/** The rows of a source as tasks, which can be streamed any number of times. */
export class TaskFile {
  constructor(
    private readonly source: DataSource,
    private readonly options: TaskFileOptions,
  ) {}

  async *batches(reading: ReadOptions = {}): AsyncGenerator<Task[]> {
    const { limit = Infinity, onBadRow, onRow, hasUniqueIds } = reading;
    const ids = hasUniqueIds ? undefined : new IdSet();
    const parse = this.parser();
    let count = 0;
    for await (const records of this.source.batches()) {
      const tasks: Task[] = [];
      for (const record of records) {
        if ('row' in record) onRow?.(record.row);
        if (count >= limit) continue;
        const task = parse(record);
        if ('row' in record && this.options.isWanted?.(record.row) === false) continue;
        if (task instanceof CoppiceError) {
          if (!onBadRow) throw task;
          onBadRow(task.message);
          continue;
        }
        if (ids && !ids.add(task.id)) throw await this.repeatedId(task.id, record.where);
        tasks.push(task);
        count++;
      }
      yield tasks;
      if (count >= limit && !onRow) return;
    }
  }

  /** For one pass: the function takes each record in turn. */
  private parser(): (record: SourceRecord) => Task | CoppiceError {
    const { map, checkAnswer, checkRow, lastTurn } = this.options;
    const rules = { ...this.options, shape: this.options.shape ?? new PromptShape({ map }) };
    let rowNumber = -1;
    let hasAnswers = lastTurn !== 'reference' || checkAnswer?.(undefined) === undefined;

    const checked = (row: Row): Task => {
      const task = toTask(row, rowNumber, rules);
      hasAnswers ||=
        task.answer !== undefined || Object.keys(row).some((name) => inferRole(name, map) === 'answer');
      const standIn = hasAnswers ? undefined : standInAnswer(row);
      if (standIn) task.answer = replyText(standIn.value) ?? standIn.value;

      const fault = checkRow?.(row, task.answer);
      if (fault !== undefined) throw badInput(fault);
      const expected = checkAnswer?.(task.answer);
      if (expected === undefined) return task;

      const cell = findCell(row, 'answer', map) ?? standIn;
      if (!cell && task.answer === undefined) throw missingCell(row, 'answer', map);
      const what = cell ? `field '${fieldName(cell)}'` : 'the last assistant turn';
      throw badInput(`${what}: expected ${expected}, got ${describe(task.answer)}`);
    };

    return (record) => {
      rowNumber++;
      try {
        return atPlace(record, checked);
      } catch (error) {
        if (error instanceof CoppiceError) return error;
        throw error;
      }
    };
  }

  /** Reads again to find the first use, so that no place has to be kept for each id. */
  private async repeatedId(id: string, where: string): Promise<CoppiceError> {
    const parse = this.parser();
    let first = where;
    for await (const record of this.source.records()) {
      const task = parse(record);
      if (task instanceof CoppiceError || task.id !== id) continue;
      first = record.where.replace(`${this.source.name}, `, '');
      break;
    }
    const problem = `the id ${describe(id)} is already used on ${first}; every task needs its own`;
    return badInput(`${where}: ${problem}`);
  }
}

/** 16 MiB of bits, of which the system commits only the pages in use. */
const MAX_NUMBERS = 2 ** 27;
/** A Set holds at most 2^24 entries. */
const MAX_SET_SIZE = 2 ** 23;

/** Ids that have been seen. Row numbers, and other ids that are small integers, take one bit each. */
export class IdSet {
  readonly #bits = new Uint8Array(MAX_NUMBERS / 8);
  readonly #sets = [new Set<string>()];

  /** False if it was there already. */
  add(id: string): boolean {
    const number = /^(0|[1-9]\d{0,8})$/.test(id) ? Number(id) : MAX_NUMBERS;
    if (number < MAX_NUMBERS) {
      const before = this.#bits[number >> 3];
      this.#bits[number >> 3] |= 1 << (number & 7);
      return this.#bits[number >> 3] !== before;
    }
    if (this.#sets.some((set) => set.has(id))) return false;
    if (this.#sets[0].add(id).size === MAX_SET_SIZE) this.#sets.unshift(new Set());
    return true;
  }
}
