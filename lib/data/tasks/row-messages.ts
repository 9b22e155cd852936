// The messages and tools that a row holds, and the images that it would have a model look at.

import { CoppiceError } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import { openCell } from '../../text/literal.js';
import {
  isConversation,
  isTool,
  mediaRefusal,
  normalizeMessages,
  normalizeTools,
  withoutPadding,
} from '../../text/messages.js';
import { byKeys, isRow, type Row } from '../../text/record.js';
import { badCell, listIn } from '../cells.js';
import { type Cell, fieldName, finder } from '../columns.js';

const TOOLS = finder(['tools']);
/** The fields that hold what a message says. */
const SAID = ['content', 'value', 'tool_calls', 'function_call', 'reasoning_content'];
const IN_CELL = { isCell: true };
const WITH_MEDIA = { isCell: true, keepsMedia: true };
const MEDIA_COLUMN = /^(?:decoded[ _])?(image|video|audio)s?(?:[ _]?(?:\d+|paths?|urls?))?$/i;
const mediaColumns = byKeys((keys) => keys.filter((key) => MEDIA_COLUMN.test(key)));
const MEDIA_FILE = /^data:|\.(png|jpe?g|gif|webp|bmp|tiff?|mp4|mov|webm|avi|mkv|wav|mp3|flac|ogg)(\?|$)/i;

/** Parts that are not text stay, until `refuseMedia`. */
export function messagesIn(cell: Cell, row: Row): Message[] {
  const name = fieldName(cell);
  const list = listIn(cell);
  // A request may hold an empty turn. In a file it is a missing value, which nobody means to train on.
  const at = list.findIndex((item) => isRow(item) && SAID.every((field) => item[field] == null));
  if (at >= 0)
    throw badCell({ path: [`${name}[${at}]`], value: list[at] }, 'a message with a role and content');
  return normalizeMessages(isPadded(row) ? withoutPadding(list) : list, name, WITH_MEDIA);
}

/** A column of this name that holds no schemas, such as a list of names, is the environment's to read. */
export function toolsIn(row: Row): object[] | undefined {
  const [cell] = TOOLS(row);
  if (!cell) return undefined;
  const list = [openCell(cell.value)].flat().map((item) => openCell(item));
  const isSchema = (item: unknown) =>
    isTool(item) ||
    (isRow(item) && typeof item.name === 'string' && 'description' in item) ||
    (typeof item === 'string' && /^\s*(\[\s*)?\{/.test(item)); // cut short, and refused below
  if (!list.some(isSchema)) return undefined;
  return normalizeTools(isPadded(row) ? withoutPadding(list) : list, fieldName(cell), IN_CELL);
}

/** JSON that was written from an Arrow table keeps its padding. A parameter whose schema is null proves it. */
function isPadded(row: Row): boolean {
  const tools = TOOLS(row)[0]?.value;
  if (!Array.isArray(tools)) return false;
  const properties = tools.map((tool) => (tool?.function ?? tool)?.parameters?.properties ?? {});
  return properties.some((each) => Object.values(each).includes(null));
}

/**
 * Throws if the model would miss an image, audio or video: a part of a message, or a column that verl's placeholder
 * stands for. With `isWhole`, nothing else reads the row for the model, so any column of such files counts.
 */
export function refuseMedia(prompt: Prompt | undefined, row: Row, isWhole: boolean): void {
  const messages = isConversation(prompt)
    ? normalizeMessages(prompt, 'prompt', IN_CELL)
    : [{ content: prompt }];
  for (const key of mediaColumns(row)) {
    const kind = MEDIA_COLUMN.exec(key)?.[1].toLowerCase();
    const [first] = kind ? [openCell(row[key])].flat() : [];
    if (!kind || !first) continue;
    const placeholder = new RegExp(String.raw`<${kind}[ _]?\d*>`);
    const isNamed = messages.some(({ content }) => typeof content === 'string' && placeholder.test(content));
    if (isNamed) throw mediaRefusal(key, kind, IN_CELL);
    // A container's image, as agents' tasks have, is neither a file nor an object.
    if (!isWhole || !(isRow(first) || MEDIA_FILE.test(String(first)))) continue;
    const { code, message } = mediaRefusal(key, kind, IN_CELL);
    throw new CoppiceError(code, `${message}. If the text is enough, pass \`promptTemplate: '{prompt}'\``);
  }
}

const OPENING = /^\s*(Human|User|System):/;

/**
 * A conversation written out as text, as in HH-RLHF: '\n\nHuman: Hi\n\nAssistant: Hello'. Undefined unless the last
 * turn is the assistant's. That one may be empty.
 */
export function transcriptTurns(text: string): Message[] | undefined {
  if (!OPENING.test(text)) return undefined;
  // Where blank lines part the turns, a label after a single line break is part of what was said.
  const gap = text.includes('\n\nAssistant:') ? '\n\n' : '\n';
  const [, ...pieces] = (gap + text.trimStart()).split(new RegExp(`${gap}(Human|User|System|Assistant):`));
  const turns: Message[] = [];
  for (let i = 0; i < pieces.length; i += 2)
    turns.push({ role: pieces[i].replace('Human', 'user').toLowerCase(), content: pieces[i + 1].trim() });
  return turns.at(-1)?.role === 'assistant' ? turns : undefined;
}
