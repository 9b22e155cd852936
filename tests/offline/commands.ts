// The two jobs, in this process.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as s from '../../lib/core/schema.js';
import { evaluate } from '../../lib/jobs/offline/evaluate.js';
import {
  EVALUATE_FIELDS,
  type EvaluateOptions,
  RETURNS_FIELDS,
  type ReturnsOptions,
} from '../../lib/jobs/offline/options.js';
import { addReturns } from '../../lib/jobs/offline/returns.js';
import { jsonl, scratchFile, scratchFolder } from '../data/scratch.js';

/** Rows, or the path of a file or a run. */
type Data = readonly object[] | string;

function withDefaults<Options>(groups: Record<string, s.Fields>, given: Data, options: Partial<Options>) {
  const data = typeof given === 'string' ? given : scratchFile('log.jsonl', jsonl(given));
  return s.parse('options', s.shape(Object.assign({}, ...Object.values(groups))), {
    data,
    ...options,
  }) as Options;
}

export async function evaluated(data: Data, options: Partial<EvaluateOptions> = {}) {
  const warnings: string[] = [];
  return {
    ...(await evaluate(withDefaults(EVALUATE_FIELDS, data, options), (text) => warnings.push(text))),
    warnings,
  };
}

export async function withReturns(data: Data, options: Partial<ReturnsOptions> = {}) {
  const warnings: string[] = [];
  const out = join(scratchFolder(), 'out.jsonl');
  const job = withDefaults<ReturnsOptions>(RETURNS_FIELDS, data, { ...options, out });
  const summary = await addReturns(job, (text) => warnings.push(text));
  const lines = readFileSync(out, 'utf8').trimEnd().split('\n');
  const table: Record<string, number>[] = lines.map((line) => JSON.parse(line));
  return { ...summary, warnings, table, column: (name: string) => table.map((row) => row[name]) };
}
