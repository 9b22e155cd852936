import * as check from '../../check.js';
import { CoppiceError } from '../../errors.js';
import type { RunRow } from './columns.js';
import { MANIFEST_NAME, readManifest } from './manifest.js';
import { Parts } from './parts.js';

/**
 * Streams the rows of a run folder, finished or not, in either format. The rows of a task come together;
 * tasks come in the order in which they finished.
 */
export async function* readRun(path: string): AsyncGenerator<RunRow> {
  const manifest = await readManifest(check.string('path', path));
  if (!manifest)
    throw new CoppiceError('INVALID_INPUT', `${path} is not a run folder: it has no ${MANIFEST_NAME}`);
  const parts = new Parts(path, manifest);
  for (const part of await parts.list()) {
    if (!(await parts.isIntact(part))) {
      const remedy = 'run the job again to replace it';
      throw new CoppiceError('INVALID_INPUT', `${parts.pathOf(part)} does not match its checksum; ${remedy}`);
    }
    yield* parts.read(part);
  }
}
