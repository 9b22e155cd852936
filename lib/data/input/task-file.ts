import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { CoppiceError, describe, messageOf } from '../../errors.js';
import { findCell, missingCell } from './columns.js';
import { readJsonl } from './jsonl.js';
import type { InputRecord, Row } from './record.js';
import { type Task, type TaskRules, toTask } from './task.js';

export interface TaskFileOptions extends TaskRules {
  maxRowBytes: number;
  /** Makes the answer required. Returns what was expected when it cannot use this one. */
  checkAnswer?: (answer: unknown) => string | undefined;
  /** Returns what is wrong with the row, if anything. */
  checkRow?: (row: Row, answer: unknown) => string | undefined;
}

export interface ReadOptions {
  /** Nothing is read beyond this many tasks. */
  limit?: number;
  /** With it, malformed rows are reported here and skipped. Without it, the first one throws. */
  onBadRow?: (problem: string) => void;
}

/** A file of tasks that can be streamed any number of times. */
export class TaskFile {
  private constructor(
    readonly path: string,
    /** Of the file's bytes. */
    readonly fingerprint: string,
    private readonly options: TaskFileOptions,
  ) {}

  static async open(path: string, options: TaskFileOptions): Promise<TaskFile> {
    const hash = createHash('sha256');
    try {
      if (!(await stat(path)).isFile()) throw new Error('expected a file, got a folder or a pipe');
      for await (const chunk of createReadStream(path)) hash.update(chunk);
    } catch (cause) {
      throw new CoppiceError('INVALID_INPUT', `cannot read ${path}: ${messageOf(cause)}`, { cause });
    }
    return new TaskFile(path, hash.digest('hex'), options);
  }

  /** Every row that parses, whether or not it is a usable task. */
  async *rows(): AsyncGenerator<Row> {
    for await (const record of this.records()) if ('row' in record) yield record.row;
  }

  async *tasks({ limit = Infinity, onBadRow }: ReadOptions = {}): AsyncGenerator<Task> {
    const lineOfId = new Map<string, number>();
    let rowNumber = 0;
    for await (const record of this.records()) {
      const where = `${this.path}, line ${record.line}`;
      let task: Task;
      try {
        task = this.toTask(record, rowNumber++);
      } catch (error) {
        if (!(error instanceof CoppiceError)) throw error;
        if (!onBadRow) throw new CoppiceError('INVALID_INPUT', `${where}: ${error.message}`);
        onBadRow(`${where}: ${error.message}`);
        continue;
      }

      const firstLine = lineOfId.get(task.id);
      if (firstLine !== undefined) {
        const problem = `the id ${describe(task.id)} is already used on line ${firstLine}`;
        throw new CoppiceError('INVALID_INPUT', `${where}: ${problem}; every task needs its own`);
      }
      lineOfId.set(task.id, record.line);
      yield task;
      if (lineOfId.size >= limit) return;
    }
  }

  /** The one place that knows the file's format. */
  private records(): AsyncIterable<InputRecord> {
    return readJsonl(this.path, this.options.maxRowBytes);
  }

  private toTask(record: InputRecord, rowNumber: number): Task {
    if ('problem' in record) throw new CoppiceError('INVALID_INPUT', record.problem);
    const { map, checkAnswer, checkRow } = this.options;
    const task = toTask(record.row, rowNumber, this.options);
    const fault = checkRow?.(record.row, task.answer);
    if (fault !== undefined) throw new CoppiceError('INVALID_INPUT', fault);
    const expected = checkAnswer?.(task.answer);
    if (expected === undefined) return task;

    const cell = findCell(record.row, 'answer', map);
    if (!cell) throw missingCell(record.row, 'answer', map);
    const problem = `field '${cell.path.join('.')}': expected ${expected}, got ${describe(cell.value)}`;
    throw new CoppiceError('INVALID_INPUT', problem);
  }
}
