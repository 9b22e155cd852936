// Where the rows are in a JSON file that is one object.
import { CoppiceError } from '../../core/errors.js';
import { parseLiteral } from '../../text/literal.js';
import { isMessage } from '../../text/messages.js';
import { shellWord } from '../../text/printable.js';
import { isRow, tooLarge } from '../../text/record.js';
import { roleOf } from '../columns.js';
import type { JsonScanner } from './json-scanner.js';
import type { ReaderOptions } from './reader-options.js';

export type JsonLayout =
  | { kind: 'values' } // objects and arrays of objects, one after another
  | { kind: 'wrapper'; key: string; columns?: string[] } // {"data": [...]}; with `columns`, its rows are lists
  | { kind: 'index' } // {"a1": {"prompt": ...}, ...}
  | { kind: 'columns' }; // {"prompt": {"0": ...}, ...} or {"prompt": [...], ...}

/** A member of the object, by its first few entries. */
interface Member {
  key: string;
  opener: string;
  keys: string[];
  firstValues: unknown[];
}

const MOST_LOOKED_AT = 1000;
/** A wrapper may have an id or a score of its own, but none of these. */
const ROLES_OF_A_ROW = ['prompt', 'answer', 'completion'];

export async function layoutOf(
  name: string,
  scanner: JsonScanner,
  options: ReaderOptions,
): Promise<JsonLayout> {
  if ((await scanner.peek()) !== '{') return { kind: 'values' };
  const members: Member[] = [];
  // The layout is known only at the object's end, which may lie gigabytes beyond a row that stops the job.
  const onTooLarge = (key: string) => {
    if (options.skipBadRows) return;
    const problem = `field '${key}': ${tooLarge(options.maxRowBytes)}`;
    throw new CoppiceError('INVALID_INPUT', `${scanner.where}: ${problem}`);
  };
  const isOfRow = (key: string) => ROLES_OF_A_ROW.includes(roleOf(key, options.map) ?? '');
  for await (const key of scanner.entries()) {
    if (members.length < MOST_LOOKED_AT && isOfRow(key) && !'[{'.includes(await scanner.peek()))
      return { kind: 'values' };
    if (members.length < MOST_LOOKED_AT)
      members.push(await outline(key, scanner, options.maxRowBytes, onTooLarge));
    else if (!(await scanner.value(options.maxRowBytes))) onTooLarge(key);
  }
  if ((await scanner.peek()) !== '' || members.length === 0) return { kind: 'values' };

  const hasRole = (key: string) => ![undefined, 'id'].includes(roleOf(key, options.map));
  const isNumber = (key: string) => /^\d+$/.test(key);
  const named = (wanted: string) => members.find(({ key }) => key === wanted);
  const isRowItself = members.some((member) => isOfRow(member.key) && !holdsRows(member));

  if (members.every(({ opener }) => opener === '{')) {
    if (!members.some(({ key }) => hasRole(key)) && members[0].keys.some(hasRole)) return { kind: 'index' };
    const areAlike = members.every(({ keys }) => String(keys) === String(members[0].keys));
    if (areAlike && (isRowItself || members[0].keys.every(isNumber))) return { kind: 'columns' };
    if (members.every(({ key }) => isNumber(key))) return { kind: 'index' };
  }
  // No prompt is a list of texts or of lists, so these are the prompts of many rows.
  const prompts = members.find(({ key }) => roleOf(key, options.map) === 'prompt')?.firstValues[0];
  const arePrompts = typeof prompts === 'string' || Array.isArray(prompts);
  if (arePrompts && members.every(({ opener }) => opener === '[')) return { kind: 'columns' };
  if (isRowItself) return { kind: 'values' };

  const columns = named('columns')?.firstValues;
  if (columns && Array.isArray(named('data')?.firstValues[0])) {
    return { kind: 'wrapper', key: 'data', columns: columns.map(String) };
  }
  const lists = members.filter(holdsRows).map(({ key }) => key);
  if (lists.length > 1 && !lists.includes('data')) {
    throw new CoppiceError(
      'INVALID_INPUT',
      `${name} holds several lists of rows (${lists.join(', ')}); pipe one in with ` +
        `jq ${shellWord(`.${/^\w+$/.test(lists[0]) ? lists[0] : JSON.stringify(lists[0])}`)} ${shellWord(name)} | coppice ... --data -`,
    );
  }
  const key = lists.length > 1 || (named('data')?.opener === '[' && lists.length === 0) ? 'data' : lists[0];
  return key === undefined ? { kind: 'values' } : { kind: 'wrapper', key };
}

async function outline(
  key: string,
  scanner: JsonScanner,
  maxRowBytes: number,
  onTooLarge: (key: string) => void,
): Promise<Member> {
  const member: Member = { key, opener: await scanner.peek(), keys: [], firstValues: [] };
  if (member.opener !== '[' && member.opener !== '{') {
    if (!(await scanner.value(maxRowBytes))) onTooLarge(key);
    return member;
  }
  for await (const inner of scanner.entries()) {
    const isWanted = member.keys.length === 0 || key === 'columns';
    if (member.keys.length < MOST_LOOKED_AT) member.keys.push(inner);
    else if (!holdsRows(member) && key !== 'data' && key !== 'columns') {
      // It is a row, a part of one or a column, and will be held whole.
      if (!(await scanner.leave(maxRowBytes))) onTooLarge(key);
      break;
    }
    const isList = isWanted && (await scanner.peek()) === '[';
    const bytes = await scanner.value(maxRowBytes);
    if (!bytes) onTooLarge(key);
    if (!isWanted) continue;
    // A row that is too large or malformed is still a row, for the reader to report.
    const [value] = (parseLiteral(`[${bytes ?? ''}]`) ?? []) as unknown[];
    member.firstValues.push(value ?? (isList ? [] : {}));
  }
  return member;
}

function holdsRows({ opener, firstValues: [first] }: Member): boolean {
  return opener === '[' && isRow(first) && !('role' in first || isMessage(first));
}
