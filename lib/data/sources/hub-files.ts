// A data set on the hub: from its id to the files of one split, as `datasets` picks them.
import { readFile } from 'node:fs/promises';
import { join, posix } from 'node:path';
import picomatch from 'picomatch';
import { parse } from 'yaml';
import { z } from 'zod';
import { CoppiceError, describe, messageOf } from '../../core/errors.js';
import { fetchDataset } from '../../model/hub/dataset.js';
import { inNaturalOrder } from '../../text/names.js';
import { shellWord } from '../../text/printable.js';
import { FORMATS_READ } from '../formats/signatures.js';
import { dataFilesAmong, kindOf } from './data-files.js';
import type { HubSpec, Located, LocateOptions } from './paths.js';
import { chooseSplit, mustChoose, splitIn } from './splits.js';

const CARD = 'README.md';
const PATTERNS = z.union([z.string(), z.array(z.string())]);
/** The front matter of a card. YAML reads a name such as 2024 as a number. */
const FRONT_MATTER = z.object({
  configs: z
    .array(
      z.object({
        config_name: z.coerce.string(),
        default: z.boolean().optional(),
        data_dir: z.string().optional(),
        data_files: z
          .union([PATTERNS, z.array(z.object({ split: z.coerce.string(), path: PATTERNS }))])
          .optional(),
      }),
    )
    .nullish(),
});
type Config = NonNullable<z.infer<typeof FRONT_MATTER>['configs']>[number];

const SPLIT_OF_WORD: Record<string, string> = {
  training: 'train',
  val: 'validation',
  valid: 'validation',
  dev: 'validation',
  testing: 'test',
  eval: 'test',
};

export async function hubFilesOf(spec: HubSpec, options: LocateOptions): Promise<Located[]> {
  const { repo, revision = 'main', pattern } = spec;
  // The choice is made for the cached copy first, and a warning is due only for the one that is read.
  let warning: string | undefined;
  const { folder, files } = await fetchDataset(
    repo,
    revision,
    async (listing, local) => {
      warning = undefined;
      const all = inNaturalOrder(listing);
      if (pattern !== undefined) {
        const named = matching(all, pattern);
        if (named.length > 0) return named;
        throw new CoppiceError('INVALID_INPUT', `no file of ${repo} matches ${pattern}`);
      }
      const configs = all.includes(CARD) ? configsIn(repo, await readFile(await local(CARD), 'utf8')) : [];
      const onWarning = (message: string) => {
        warning = message;
      };
      return choose(spec, all, configs.length > 0 ? configs : [{ config_name: 'default' }], {
        ...options,
        onWarning,
      });
    },
    options.onDownload,
  );
  if (warning) options.onWarning?.(warning);
  return files.map((file) => ({ path: join(folder, file), name: `${repo}/${file}` }));
}

function configsIn(repo: string, card: string): Config[] {
  const yaml = /^\ufeff?\s*---\r?\n(.*?)\r?\n---/s.exec(card)?.[1] ?? '';
  try {
    return FRONT_MATTER.parse(parse(yaml, { uniqueKeys: false, logLevel: 'error' }) ?? {}).configs ?? [];
  } catch (error) {
    const problem = error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error);
    const fix = `name the files, as in 'hf://datasets/${repo}/data/train-*'`;
    throw new CoppiceError(
      'INVALID_INPUT',
      `cannot read the configs in ${repo}/${CARD} (${problem.replace(/\s+/g, ' ')}); ${fix}`,
    );
  }
}

function choose(
  { repo, revision, parts }: HubSpec,
  all: string[],
  configs: Config[],
  options: LocateOptions,
): string[] {
  const id = revision === undefined ? repo : `${repo}@${revision}`;
  const names = configs.map(({ config_name }) => config_name);
  const named = configs[names.indexOf(parts[0])];
  const usual =
    configs.find((each) => each.default) ?? configs[names.length === 1 ? 0 : names.indexOf('default')];
  const config: Config | undefined = named ?? (parts.length < 2 ? usual : undefined);
  if (!config) {
    const problem = parts.length === 0 ? 'several configs' : `no config called ${describe(parts[0])}`;
    throw mustChoose(`${repo} has ${problem}`, names, (name) => `${id}:${name}`);
  }

  const prefix = named ? `${id}:${config.config_name}` : id;
  const specOf = (split: string) => `${prefix}:${split}`;
  const splits = splitsOf(config, all);
  if (splits.size === 0) {
    const script = all.includes(`${posix.basename(repo)}.py`)
      ? ', only a loading script, which is never run'
      : '';
    throw new CoppiceError('INVALID_INPUT', `${repo} has no files of ${FORMATS_READ}${script}`);
  }
  const split = parts[named ? 1 : 0] ?? chooseSplit(prefix, [...splits.keys()], specOf, options);
  const files = splits.get(split);
  if (!files) {
    const choices = [...splits.keys(), ...(named || names.length === 1 ? [] : names)];
    throw mustChoose(`${prefix} has no ${describe(split)}`, choices, specOf);
  }
  if (files.length === 0)
    throw new CoppiceError('INVALID_INPUT', `${specOf(split)} has no files of ${FORMATS_READ}`);
  const kinds = new Set(files.map(kindOf));
  if (kinds.size === 1 || config.data_files) return files;
  const problem = `${specOf(split)} has several kinds of files (${[...kinds].join(', ')})`;
  throw new CoppiceError(
    'INVALID_INPUT',
    `${problem}; name some, as in ${shellWord(`hf://datasets/${id}/${files[0]}`)}`,
  );
}

/** The files of each split, as the card lists them or else by their names. */
function splitsOf(
  { data_dir: folder = '', data_files: listed }: Config,
  all: string[],
): Map<string, string[]> {
  const matches = (patterns: string | string[]) => [
    ...new Set([patterns].flat().flatMap((pattern) => matching(all, posix.join(folder, pattern)))),
  ];
  if (listed !== undefined) {
    const hasSplits = Array.isArray(listed) && typeof listed[0] === 'object';
    const splits = hasSplits
      ? (listed as { split: string; path: string | string[] }[])
      : [{ split: 'train', path: listed as string[] }];
    return new Map(splits.map(({ split, path }) => [split, matches(path)]));
  }

  const files = matches('**');
  const inFolder = (path: string) => posix.relative(folder, path);
  const ofShard = (path: string) => /^data\/(\w+)-\d{5}-of-\d{5}/.exec(inFolder(path))?.[1];
  const ofWord = (text: string) => SPLIT_OF_WORD[splitIn(text) ?? ''] ?? splitIn(text);
  const rules = [
    ofShard,
    (path: string) => ofWord(posix.dirname(inFolder(path))),
    (path: string) => ofWord(posix.basename(path)),
  ];
  const splitOf = rules.find((rule) => files.some(rule)) ?? (() => 'train');
  const splits = new Map<string, string[]>();
  for (const path of files) {
    const split = splitOf(path);
    if (split !== undefined) (splits.get(split) ?? splits.set(split, []).get(split))?.push(path);
  }
  return splits;
}

function matching(all: string[], pattern: string): string[] {
  const isMatch = picomatch(pattern);
  return all.includes(pattern) ? [pattern] : dataFilesAmong(all.filter((path) => isMatch(path)));
}
