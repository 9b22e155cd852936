import { appendFile, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { attempt, hasCode } from '../../core/files.js';

/**
 * The tasks of one shard for which the strategy kept no episode, as one JSON string a line. It only saves work: a
 * task whose line is lost or torn runs again, and is dropped again.
 */
export class DroppedTasks {
  private readonly path: string;

  constructor(folder: string, shard: number) {
    this.path = join(folder, `_dropped-${String(shard).padStart(5, '0')}.txt`);
  }

  async read(): Promise<string[]> {
    const text = await attempt('read', this.path, () =>
      readFile(this.path, 'utf8').catch((error) => (hasCode(error, 'ENOENT') ? '' : Promise.reject(error))),
    );
    return text.split('\n').flatMap((line) => {
      try {
        return String(JSON.parse(line));
      } catch {
        return [];
      }
    });
  }

  /** The line break comes first, to end whatever a crash left. */
  add(taskId: string): Promise<void> {
    return attempt('write', this.path, () => appendFile(this.path, `\n${JSON.stringify(taskId)}`));
  }
}
