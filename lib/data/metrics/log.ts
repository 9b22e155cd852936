// The metrics of a training folder. metrics.jsonl is the record, and the TensorBoard events follow it.

import { type FileHandle, mkdir, open, readdir, readFile, truncate } from 'node:fs/promises';
import { join } from 'node:path';
import { invalid } from '../../core/errors.js';
import { attempt, ifPresent, writeAtomically } from '../../core/files.js';
import * as s from '../../core/schema.js';
import { openingEvents, scalarsEvent } from './events.js';

const METRICS_NAME = 'metrics.jsonl';
const EVENTS_FOLDER = 'tensorboard';
const EVENTS_NAME = /^events\.out\.tfevents\.(\d+)\.coppice$/;

/** `seconds` is cumulative. The other names are TensorBoard tags, such as 'train/loss'. */
export type MetricsLine = { step: number; seconds: number } & Record<string, number>;

type OpenFile = { path: string; handle: FileHandle };
type Files = Record<'jsonl' | 'events', OpenFile>;

/** The caller is the folder's only writer, and awaits each call before the next. */
export class MetricsLog {
  private constructor(
    private readonly folder: string,
    private files: Files,
    /** -1 before the first line. */
    private lastStep: number,
  ) {}

  /** Drops the lines after `step`, and a torn last line. With a step of -1, none is kept. */
  static async open(folder: string, { step }: { step: number }): Promise<MetricsLog> {
    const lines = await readLines(join(folder, METRICS_NAME), step);
    return new MetricsLog(folder, await startWith(folder, lines), lines.at(-1)?.step ?? -1);
  }

  /** Leaves out what is not a finite number. More about the last step joins its line. */
  async append(metrics: { step: number; seconds: number } & Record<string, unknown>): Promise<void> {
    const line = checkLine('metrics', metrics, Math.max(this.lastStep, 0));
    if (line.step === this.lastStep) {
      const lines = await readMetrics(this.folder);
      await this.close();
      this.files = await startWith(this.folder, [...lines.slice(0, -1), { ...lines.at(-1), ...line }]);
      return;
    }
    await write(this.files.jsonl, toText(line));
    await write(this.files.events, toEvent(line, Date.now() / 1000));
    this.lastStep = line.step;
  }

  /** Makes the lines so far survive a power cut. */
  async sync(): Promise<void> {
    for (const { path, handle } of Object.values(this.files))
      await attempt('write', path, () => handle.sync());
  }

  async close(): Promise<void> {
    await Promise.all(
      Object.values(this.files).map(({ path, handle }) => attempt('write', path, () => handle.close())),
    );
  }
}

/** Replaces both records. A crash on the way leaves metrics.jsonl as it was or as it is to be. */
async function startWith(folder: string, lines: readonly MetricsLine[]): Promise<Files> {
  const path = join(folder, METRICS_NAME);
  const events = await startEvents(join(folder, EVENTS_FOLDER));
  try {
    await writeAtomically(path, lines.map(toText).join(''));
    // The lines are dated as if training had never paused.
    const start = Date.now() / 1000 - (lines.at(-1)?.seconds ?? 0);
    const replayed = lines.map((line) => toEvent(line, start + line.seconds));
    await write(events, Buffer.concat([openingEvents(start), ...replayed]));
    return { jsonl: await openToAppend(path), events };
  } catch (error) {
    await events.handle.close();
    throw error;
  }
}

const toText = (line: MetricsLine): string => `${JSON.stringify(line)}\n`;

/** One line a step: those of the same step are joined. A last line that is still being written is left out. */
export async function readMetrics(folder: string): Promise<MetricsLine[]> {
  return readLines(join(folder, METRICS_NAME), Infinity);
}

async function readLines(path: string, lastStep: number): Promise<MetricsLine[]> {
  const texts = (await ifPresent(path, () => readFile(path, 'utf8')))?.split('\n').slice(0, -1) ?? [];
  const lines: MetricsLine[] = [];
  for (const [i, text] of texts.entries()) {
    if (text.trim() === '') continue;
    const previous = lines.at(-1);
    try {
      const line = parseLine(`${path}, line ${i + 1}`, text.trim(), previous?.step ?? 0);
      if (line.step > lastStep) break;
      if (line.step === previous?.step) Object.assign(previous, line);
      else lines.push(line);
    } catch (error) {
      // What was written after the last sync may be anything.
      if ((previous?.step ?? 0) >= lastStep) break;
      throw error;
    }
  }
  return lines;
}

function parseLine(where: string, text: string, minStep: number): MetricsLine {
  let row: unknown;
  try {
    row = JSON.parse(text);
  } catch {
    throw invalid(where, 'a JSON object', text, 'INVALID_INPUT');
  }
  return checkLine(where, row, minStep, 'INVALID_INPUT');
}

function checkLine(where: string, row: unknown, minStep: number, code?: 'INVALID_INPUT'): MetricsLine {
  const fields = s.parse(where, s.object, row, { code });
  return {
    step: s.parse(`${where}: step`, s.integer(minStep), fields.step, { code }),
    seconds: s.parse(`${where}: seconds`, s.number(), fields.seconds, { code }),
    ...Object.fromEntries(Object.entries(fields).filter(([, value]) => Number.isFinite(value))),
  };
}

function toEvent({ step, seconds: _, ...scalars }: MetricsLine, wallSeconds: number): Buffer {
  return scalarsEvent(wallSeconds, step, scalars);
}

/**
 * A running TensorBoard goes on only to a file whose name sorts later, and never gets past one that has been
 * deleted. So earlier files are emptied, and the new one is numbered after them, whatever the clock says.
 */
async function startEvents(folder: string): Promise<OpenFile> {
  let number = Math.floor(Date.now() / 1000);
  await attempt('write', folder, async () => {
    await mkdir(folder, { recursive: true });
    for (const name of await readdir(folder)) {
      const [, earlier] = EVENTS_NAME.exec(name) ?? [];
      if (!earlier) continue;
      number = Math.max(number, Number(earlier) + 1);
      await truncate(join(folder, name));
    }
  });
  return openToAppend(join(folder, `events.out.tfevents.${String(number).padStart(10, '0')}.coppice`));
}

async function openToAppend(path: string): Promise<OpenFile> {
  return { path, handle: await attempt('write', path, () => open(path, 'a')) };
}

function write({ path, handle }: OpenFile, content: string | Uint8Array): Promise<void> {
  return attempt('write', path, () => handle.appendFile(content));
}
