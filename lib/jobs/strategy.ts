import { resolve } from 'node:path';
import { CoppiceError, invalid, messageOf } from '../core/errors.js';
import { fileFingerprint } from '../core/hash.js';
import type { Source } from '../data/run/manifest.js';
import { importModule, localImports, MODULE_PATH } from '../envs/runtime/modules.js';
import * as strategies from '../rollout/strategies/index.js';
import { type BatchStrategy, type ChecksRows, checkStrategy, type Strategy } from '../rollout/strategy.js';
import { sameName } from '../text/names.js';

export const DEFAULT_STRATEGY = 'group';
export const DEFAULT_N = 8;

export interface StrategyOptions {
  strategy: string;
  strategyOptions: Record<string, unknown>;
  /** Undefined unless the user gave it. */
  n?: number;
}

export interface JobStrategy {
  run: (Strategy | BatchStrategy) & ChecksRows;
  n: number;
  /** Null for the default, which a manifest leaves out. */
  source: Source | null;
}

export async function findStrategy({
  strategy: name,
  strategyOptions,
  n,
}: StrategyOptions): Promise<JobStrategy> {
  if (MODULE_PATH.test(name)) {
    if (n !== undefined || Object.keys(strategyOptions).length > 0) {
      throw new CoppiceError(
        'INVALID_ARGUMENT',
        `--strategy ${name} takes neither --n nor --strategy-options`,
      );
    }
    return loadStrategy(name);
  }
  const [known, factory] = Object.entries(strategies).find(([each]) => sameName(each, name)) ?? [];
  if (!known || !factory) {
    throw invalid(
      '--strategy',
      `one of ${Object.keys(strategies).join(', ')}, or the path of a .ts or .js module`,
      name,
    );
  }
  const takesN = factory.optionNames.includes('n');
  if ('n' in strategyOptions && takesN)
    throw invalid('--strategy-options', 'no n, which --n sets', strategyOptions.n);
  if (n !== undefined && !takesN) {
    const sizes = `its size follows from --strategy-options: ${factory.optionNames.join(', ')}`;
    throw new CoppiceError('INVALID_ARGUMENT', `--strategy ${known} takes no --n; ${sizes}`);
  }
  return {
    run: factory(takesN ? { ...strategyOptions, n: n ?? DEFAULT_N } : strategyOptions),
    n: n ?? DEFAULT_N,
    source: known === DEFAULT_STRATEGY ? null : { name: known, fingerprint: known },
  };
}

async function loadStrategy(name: string): Promise<JobStrategy> {
  try {
    const source = { name, fingerprint: await fileFingerprint(name), dependencies: await localImports(name) };
    return { run: checkStrategy(await importModule<Strategy>(resolve(name))), n: DEFAULT_N, source };
  } catch (cause) {
    throw new CoppiceError('INVALID_ARGUMENT', `--strategy: cannot load ${name}: ${messageOf(cause)}`, {
      cause,
    });
  }
}
