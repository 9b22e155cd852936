// A data set on the hub: from its id to the files of one split, as `datasets` picks them.
import { readFile } from 'node:fs/promises';
import { join, posix } from 'node:path';
import picomatch from 'picomatch';
import { parse } from 'yaml';
import { describe, messageOf } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { Repo } from '../../model/hub/repo.js';
import { inNaturalOrder } from '../../text/names.js';
import { shellWord } from '../../text/printable.js';
import { badInput } from '../../text/record.js';
import { FORMATS_READ } from '../formats/signatures.js';
import type { Located, LocateOptions } from './data-files.js';
import { chooseSplit, dataFilesAmong, fileKind, mustChoose, splitIn } from './data-files.js';

/** owner/name@revision:config:split, or hf://datasets/owner/name@revision/pattern. */
export interface HubSpec {
  repo: string;
  revision?: string;
  /** A config, a split, or both. */
  parts: string[];
  pattern?: string;
}

const CARD = 'README.md';
/** YAML reads a name such as 2024 as a number. */
const NAME = s.pipe(s.unknown(), s.transform(String));
const PATTERNS = s.union([s.string, s.list(s.string)], 'a pattern, or a list of them');
const SPLITS = s.list(s.shape({ split: NAME, path: PATTERNS }));
const ONE_SPLIT = s.pipe(
  PATTERNS,
  s.transform((path) => [{ split: 'train', path }]),
);
const CONFIG = s.shape({
  config_name: NAME,
  default: s.optional(s.boolean),
  data_dir: s.optional(s.string),
  data_files: s.optional(s.union([ONE_SPLIT, SPLITS], 'patterns, or a list of { split, path }')),
});
const FRONT_MATTER = s.shape({ configs: s.nullish(s.list(CONFIG), []) });
type Config = s.Output<typeof CONFIG>;

export async function fetchHubFiles(spec: HubSpec, options: LocateOptions): Promise<Located[]> {
  const { repo, revision = 'main', pattern } = spec;
  const { located, warnings } = await new Repo('dataset', repo, revision).open(async (snapshot) => {
    const all = inNaturalOrder(await snapshot.list());
    const hasCard = pattern === undefined && all.includes(CARD);
    if (hasCard) await snapshot.require(CARD);
    const configs = parseCard(repo, hasCard ? await readFile(join(snapshot.folder, CARD), 'utf8') : '');
    // A warning is due only for the copy that is read.
    const warnings: string[] = [];
    const choosing = { ...options, onWarning: (message: string) => warnings.push(message) };
    const files = pattern === undefined ? chooseFiles(spec, all, configs, choosing) : matching(all, pattern);
    if (files.length === 0) throw badInput(`no file of ${repo} matches ${pattern}`);
    for (const file of files) await snapshot.require(file);
    await snapshot.updateRef();
    const located = files.map((file) => ({ path: join(snapshot.folder, file), name: `${repo}/${file}` }));
    return { located, warnings };
  }, options.onDownload);
  for (const warning of warnings) options.onWarning?.(warning);
  return located;
}

function parseCard(repo: string, card: string): Config[] {
  const yaml = /^\ufeff?\s*---\r?\n(.*?)\r?\n---/s.exec(card)?.[1] ?? '';
  try {
    const content = parse(yaml, { uniqueKeys: false, logLevel: 'error' }) ?? {};
    const { configs } = s.parse('its front matter', FRONT_MATTER, content);
    return configs.length > 0 ? configs : [{ config_name: 'default' }];
  } catch (error) {
    const problem = `cannot read the configs in ${repo}/${CARD} (${messageOf(error).replace(/\s+/g, ' ')})`;
    throw badInput(`${problem}; name the files, as in 'hf://datasets/${repo}/data/train-*'`);
  }
}

function chooseFiles(spec: HubSpec, all: string[], configs: Config[], options: LocateOptions) {
  const { repo, revision, parts } = spec;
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
  const toSpec = (split: string) => `${prefix}:${split}`;
  const splits = findSplits(config, all);
  if (splits.size === 0) {
    const hasScript = all.includes(`${posix.basename(repo)}.py`);
    const script = hasScript ? ', only a loading script, which is never run' : '';
    throw badInput(`${repo} has no files of ${FORMATS_READ}${script}`);
  }
  const split = parts[named ? 1 : 0] ?? chooseSplit(prefix, [...splits.keys()], toSpec, options);
  const files = splits.get(split);
  if (!files) {
    const choices = [...splits.keys(), ...(named || names.length === 1 ? [] : names)];
    throw mustChoose(`${prefix} has no ${describe(split)}`, choices, toSpec);
  }
  if (files.length === 0) throw badInput(`${toSpec(split)} has no files of ${FORMATS_READ}`);
  const kinds = new Set(files.map(fileKind));
  if (kinds.size === 1 || config.data_files) return files;
  const problem = `${toSpec(split)} has several kinds of files (${[...kinds].join(', ')})`;
  throw badInput(`${problem}; name some, as in ${shellWord(`hf://datasets/${id}/${files[0]}`)}`);
}

/** The files of each split, as the card lists them or else by their names. */
function findSplits({ data_dir: folder = '', data_files: listed }: Config, all: string[]) {
  const matches = (patterns: string | string[]) => [
    ...new Set([patterns].flat().flatMap((pattern) => matching(all, posix.join(folder, pattern)))),
  ];
  if (listed) return new Map(listed.map(({ split, path }) => [split, matches(path)]));

  const files = matches('**');
  const byWord = (text: string) =>
    splitIn(text)
      ?.replace(/ing$/, '')
      .replace(/^(val.*|dev)$/, 'validation')
      .replace('eval', 'test');
  const rules = [
    (path: string) => /^data\/(\w+)-\d{5}-of-\d{5}/.exec(path)?.[1],
    (path: string) => byWord(posix.dirname(path)),
    (path: string) => byWord(posix.basename(path)),
  ];
  const paths = files.map((file) => posix.relative(folder, file));
  const names = paths.map(rules.find((rule) => paths.some(rule)) ?? (() => 'train'));
  const splits = new Set(names.filter((name) => name !== undefined));
  return new Map(Array.from(splits, (split) => [split, files.filter((_, i) => names[i] === split)]));
}

function matching(all: string[], pattern: string): string[] {
  const isMatch = picomatch(pattern);
  return all.includes(pattern) ? [pattern] : dataFilesAmong(all.filter((path) => isMatch(path)));
}
