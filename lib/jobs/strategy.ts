import { resolve } from 'node:path';
import { badOptions, invalid, messageOf } from '../core/errors.js';
import { fileFingerprint } from '../core/hash.js';
import * as s from '../core/schema.js';
import type { Source } from '../data/run/manifest.js';
import { importModule, localImports, MODULE_PATH } from '../envs/runtime/modules.js';
import * as strategies from '../rollout/strategies/index.js';
import { type BatchStrategy, type ChecksRows, checkStrategy, type Strategy } from '../rollout/strategy.js';
import { sameName } from '../text/names.js';

export const DEFAULT_STRATEGY = 'group';
export const DEFAULT_N = 8;

export const strategyFields = {
  n: s.option(s.count, `samples for each task (default: ${DEFAULT_N})`),
  strategy: s.option(s.string, 'such as dapo, treePo or arpo, or the path of a module', {
    default: DEFAULT_STRATEGY,
  }),
  strategyOptions: s.option(s.jsonObject, 'its options, such as {"rounds":2}', {
    default: {},
    shown: 'none',
  }),
};

export interface JobStrategy {
  run: (Strategy | BatchStrategy) & ChecksRows;
  n: number;
  /** Null for the default, which a manifest leaves out. */
  source: Source | null;
}

export async function findStrategy(options: s.OutputOf<typeof strategyFields>): Promise<JobStrategy> {
  const { strategy: name, strategyOptions, n } = options;
  if (MODULE_PATH.test(name)) {
    if (n === undefined && Object.keys(strategyOptions).length === 0) return loadStrategy(name);
    throw badOptions(`\`strategy: ${name}\` takes neither \`n\` nor \`strategyOptions\``);
  }
  const [known, factory] = Object.entries(strategies).find(([each]) => sameName(each, name)) ?? [];
  if (!known || !factory) {
    const names = Object.keys(strategies).join(', ');
    throw invalid('`strategy`', `one of ${names}, or the path of a .ts or .js module`, name);
  }
  const takesN = factory.optionNames.includes('n');
  if ('n' in strategyOptions && takesN)
    throw invalid('`strategyOptions`', 'no n, which `n` sets', strategyOptions.n);
  if (n !== undefined && !takesN) {
    const sizes = `its size follows from \`strategyOptions\`: ${factory.optionNames.join(', ')}`;
    throw badOptions(`\`strategy: ${known}\` takes no \`n\`; ${sizes}`);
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
    throw badOptions(`\`strategy\`: cannot load ${name}: ${messageOf(cause)}`, { cause });
  }
}
