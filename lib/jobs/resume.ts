// Whether a job may go on with a run folder or a training folder that exists.
import { isDeepStrictEqual } from 'node:util';
import { CoppiceError } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import { randomSeed } from '../core/random.js';
import { type Manifest, type Source, settingsInForce } from '../data/run/manifest.js';
import { differingNumerics } from '../engine/numerics.js';
import { changedDependencies } from '../envs/runtime/modules.js';
import { splitFingerprint } from '../model/fingerprint.js';
import { UNDECIDED } from '../queue/protocol.js';

/** What a folder's content was computed from. */
export type Origin = Pick<Manifest, 'settings' | 'sources'>;

/** What a job asks for. Settings and sources that it leaves out are not compared. */
export type Request = Origin &
  Pick<Manifest, 'job'> &
  Partial<Pick<Manifest, 'format' | 'shards' | 'limit' | 'columns'>>;

const SETTING_NAMES: Record<string, string> = { noChat: '`chat: false`', noEos: '`eos: false`' };

const SOURCE_NOUNS: Record<string, string> = {
  behaviorModel: 'behaviour model',
  data: 'input',
  env: 'reward',
  evalData: 'held-out input',
  fewShot: 'file of examples',
  refModel: 'reference model',
};

export const nameSource = (option: string): string => `the ${SOURCE_NOUNS[option] ?? option} (\`${option}\`)`;

/** Throws RUN_MISMATCH naming every change that would mix two kinds of work in one folder. */
export function checkResumable(folder: string, stored: Request, request: Request): void {
  const settings = settingsInForce(stored.settings);
  const isShorter = (request.limit ?? Infinity) < (stored.limit ?? Infinity);
  refuseChanges(folder, [
    ...compare('the command', stored.job, request.job),
    ...compare('`format`', stored.format, request.format),
    ...compare('the number of shards (`shard`)', stored.shards, request.shards),
    ...(isShorter ? compare('`limit`, which may only grow,', stored.limit, request.limit) : []),
    ...Object.entries(request.settings).flatMap(([name, value]) =>
      value === undefined ? [] : compare(SETTING_NAMES[name] ?? `\`${name}\``, settings[name], value),
    ),
    ...Object.entries(request.sources).flatMap(([name, source]) =>
      compareSources(name, stored.sources[name], source),
    ),
  ]);
  // Apart from those, since other input has other columns, which goes without saying.
  const [was, now] = [stored, request].map(({ columns = [] }) =>
    columns.flatMap((column) => ('source' in column ? `${column.source}: ${column.type}` : [])),
  );
  refuseChanges(folder, compare('`keep`', was, now));
}

export function compare(what: string, was: unknown, now: unknown): string[] {
  const show = (value: unknown) =>
    value == null ? 'not given' : typeof value === 'string' ? value : JSON.stringify(value);
  return isDeepStrictEqual(was, now) ? [] : [`${what} was ${show(was)}, now ${show(now)}`];
}

export function refuseChanges(folder: string, changes: readonly string[]): void {
  if (changes.length === 0) return;
  const remedy = 'Undo the change, or choose another `out`';
  throw new CoppiceError('RUN_MISMATCH', `cannot resume ${folder}: ${changes.join('; ')}. ${remedy}`);
}

function compareSources(option: string, was: Source | null | undefined, now: Source | null): string[] {
  const what = nameSource(option);
  // Without a tokenizer in the record, the model's fingerprint covered it, or the server tokenized.
  if (!was && (!now || option === 'tokenizer')) return [];
  if (was && now && was.fingerprint === now.fingerprint) {
    const { dependencies = {} } = now;
    const rules = "the version of the rules for tool calls and an environment's messages (turnRules)";
    return [
      // A record that lists none cannot be checked.
      ...changedDependencies(was.dependencies ?? dependencies, dependencies).map((name) => {
        const revision = was.dependencies?.[name]?.revision;
        return `${name}, which ${what} uses, has changed${revision ? ` since its revision ${revision}` : ''}`;
      }),
      ...compare(rules, was.turnRules ?? 1, now.turnRules ?? 1),
    ];
  }

  const label = (source?: Source | null) =>
    source?.revision ? `${source.name}@${source.revision}` : source?.name;
  const [oldName, name] = [label(was), label(now)];
  const [oldHash, ...known] = splitFingerprint(was?.fingerprint ?? '');
  const [hash, ...overrides] = splitFingerprint(now?.fingerprint ?? '');
  const ignored = overrides.filter((override) => !known.includes(override)).join(' and ');
  const override = `this version follows its ${ignored}, which the run's version ignored`;
  if (hash === oldHash && ignored) return [`${what} ${name} has the same files, but ${override}`];
  // A record without a KV type has float32.
  const before = { kvDtype: 'f32', ...was };
  const rounding = was && now ? differingNumerics(before, now) : [];
  if (rounding.length > 0)
    return rounding.flatMap((each) => compare(`\`${each}\` of ${what}`, before[each], now?.[each]));
  return oldName === name ? [`${what} ${name} has changed`] : compare(what, oldName, name);
}

/** What the first invocation decides for all that follow. */
export type Beginning = Pick<Manifest, 'settings' | 'createdWith'> & {
  /** ISO 8601. The time that chat templates see, so that it is the same after a resume. */
  startedAt: string;
};

/** The stored one, else a new one, with a seed drawn if need be. A queue's workers tell their instruction set later. */
export function settleBeginning(
  folder: string,
  stored: Pick<Manifest, keyof Beginning> | undefined,
  { settings, instructionSet }: { settings: Origin['settings']; instructionSet: string | undefined },
  warn: (message: string) => void,
): Beginning {
  const createdWith = {
    coppice: VERSION,
    instructionSet: instructionSet ?? stored?.createdWith.instructionSet ?? UNDECIDED,
  };
  const [was, now] = [stored?.createdWith ?? createdWith, createdWith].map(
    (build) => `coppice ${build.coppice} on ${build.instructionSet}`,
  );
  const risk = 'the results may differ from those of an unbroken run';
  if (was !== now) warn(`${folder} was started by ${was}, and this is ${now}: ${risk}`);
  return {
    settings: stored?.settings ?? { ...settings, seed: settings.seed ?? randomSeed() },
    createdWith: stored?.createdWith ?? createdWith,
    startedAt: stored?.startedAt ?? new Date().toISOString(),
  };
}
