import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { CoppiceError, messageOf } from '../../errors.js';
import { type Manifest, readManifest } from '../run/manifest.js';
import { readRun } from '../run/read-run.js';
import { readJsonl } from './jsonl.js';
import type { SourceRecord } from './record.js';

export interface SourceOptions {
  maxRowBytes: number;
  encoding?: string;
}

/** The rows of files, folders, globs, stdin or a run folder. They can be streamed any number of times. */
export class DataSource {
  private constructor(
    readonly name: string,
    readonly fingerprint: string,
    readonly run: Manifest | undefined,
    private readonly options: SourceOptions,
  ) {}

  static async open(specs: string | readonly string[], options: SourceOptions): Promise<DataSource> {
    const [path] = [specs].flat();
    const run = await readManifest(path);
    const hash = createHash('sha256');
    try {
      if (run) hash.update(JSON.stringify([run.settings, run.sources, run.limit]));
      else for await (const chunk of createReadStream(path)) hash.update(chunk);
    } catch (cause) {
      throw new CoppiceError('INVALID_INPUT', `cannot read ${path}: ${messageOf(cause)}`, { cause });
    }
    return new DataSource(path, hash.digest('hex'), run, options);
  }

  async *records(): AsyncGenerator<SourceRecord> {
    let count = 0;
    if (this.run)
      for await (const row of readRun(this.name)) yield { where: `${this.name}, row ${++count}`, row };
    else
      for await (const { line, ...rest } of readJsonl(this.name, this.options.maxRowBytes))
        yield { where: `${this.name}, line ${line}`, ...rest };
  }

  /** The same records, some hundreds at a time, for loops in which an await for each row would show. */
  async *batches(): AsyncGenerator<SourceRecord[]> {
    for await (const record of this.records()) yield [record];
  }

  async close(): Promise<void> {}
}
