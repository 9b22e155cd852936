// The two jobs, in this process.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { withLog } from '../../lib/cli/options/log.js';
import { type EvaluateOptions, evaluate } from '../../lib/jobs/offline/evaluate.js';
import { addReturns, type ReturnsOptions } from '../../lib/jobs/offline/returns.js';
import { tableWriter } from '../../lib/jobs/offline/table-file.js';
import { jsonl, scratchFile, scratchFolder } from '../data/scratch.js';

/** Rows, or the path of a file or a run. */
type Data = readonly object[] | string;

function inputFlags(data: Data) {
  const path = typeof data === 'string' ? data : scratchFile('log.jsonl', jsonl(data));
  return { data: [path], map: {}, maxRowSize: 2 ** 20, gamma: 1 };
}

export function evaluated(data: Data, options: Partial<EvaluateOptions> = {}) {
  const flags = { ...inputFlags(data), estimator: [], weighting: 'per-decision' as const, ...options };
  return withLog(flags, (source, warn) => evaluate(source, flags, warn));
}

export async function withReturns(data: Data, options: Partial<ReturnsOptions> = {}) {
  const defaults = { lambda: 1, whiten: false, clipValue: 1, clipPolicy: 1, temperature: 0.1, weights: [] };
  const flags = { ...inputFlags(data), ...defaults, bootstrap: 'last-value' as const, ...options };
  const out = join(scratchFolder(), 'out.jsonl');
  const write = await tableWriter(out, flags.data);
  const summary = await withLog(flags, (source, warn) => addReturns(source, flags, write, warn));
  const lines = readFileSync(out, 'utf8').trimEnd().split('\n');
  const table: Record<string, number>[] = lines.map((line) => JSON.parse(line));
  return { ...summary, table, column: (name: string) => table.map((row) => row[name]) };
}
