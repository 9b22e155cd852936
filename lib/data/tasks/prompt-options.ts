// Reads the files that the options `system`, `promptTemplate` and `fewShot` name.
import { badOptions, invalid } from '../../core/errors.js';
import { readChoices, rightChoice } from '../../envs/rewards/choice/question.js';
import { readWholeText } from '../../text/decode.js';
import { atPlace, type Row } from '../../text/record.js';
import { badCell } from '../cells.js';
import { type ColumnMap, cellNamed, findCell, missingCell } from '../columns.js';
import type { ReaderOptions } from '../formats/reader-options.js';
import { DataSource } from '../sources/source.js';
import { type Example, PromptShape } from './prompt-shape.js';
import { refuseMedia } from './row-messages.js';
import { findPrompt, replyText } from './task.js';

export interface PromptOptions extends Pick<ReaderOptions, 'encoding' | 'decimalMark'> {
  /** Text, or @file. */
  system?: string;
  /** Text, or @file. */
  promptTemplate?: string;
  fewShot?: string;
  shots?: number;
  chat?: boolean;
  map: ColumnMap;
  maxRowSize: number;
  /** Of the rewards. The multiple-choice reward's may name the column of options. */
  envOptions?: Record<string, unknown>;
  rewardOptions?: Record<string, unknown>;
}

/** Without `shots`. A whole training split in every prompt is a slip. */
const MAX_UNASKED = 64;

export async function openPromptShape(options: PromptOptions): Promise<PromptShape> {
  const { map, chat, fewShot } = options;
  const system = await resolveText('system', options);
  const promptTemplate = await resolveText('promptTemplate', options);
  const choicesColumn = [options.envOptions, options.rewardOptions?.['multiple-choice']]
    .map((each) => Object(each).choicesColumn)
    .find((column) => typeof column === 'string');
  const common = { map, chat, promptTemplate, choicesColumn };
  const examples = await readExamples(options, new PromptShape(common));
  return new PromptShape({ ...common, system, fewShot, examples });
}

async function resolveText(name: 'system' | 'promptTemplate', { [name]: value, encoding }: PromptOptions) {
  if (value === undefined) return null;
  if (value.startsWith('@@')) return value.slice(1);
  // An editor's last newline, and Windows' line ends, are no part of what was meant.
  const text = value.startsWith('@')
    ? (await readWholeText(value.slice(1), encoding)).replaceAll('\r\n', '\n').replace(/\n$/, '')
    : value;
  if (text.trim() === '') throw invalid(`\`${name}\``, 'text, or @FILE with text in it', value);
  return text;
}

async function readExamples(options: PromptOptions, shape: PromptShape): Promise<Example[]> {
  const { fewShot, shots, map, maxRowSize: maxRowBytes, encoding, decimalMark } = options;
  if (fewShot === undefined && shots !== undefined)
    throw badOptions('`shots` needs `fewShot`, the file of examples');
  if (fewShot === undefined || shots === 0) return [];

  const needsPrompt = !shape.makesPrompt;
  const isLettered = needsPrompt && !options.envOptions?.indexBase;
  function toExample(row: Row): Example {
    // The examples may come from another data set, with the usual names.
    const own = Object.fromEntries(Object.entries(map).filter(([, name]) => cellNamed(row, name)));
    const { prompt, reference } = findPrompt(row, { map: own, needsPrompt, lastTurn: 'reference' });
    refuseMedia(prompt, row, needsPrompt);
    return { prompt: shape.applyToExample(prompt, row), reply: reference ?? findReply(row, own, isLettered) };
  }

  const examples: Example[] = [];
  const reading = { maxRowBytes, map, encoding, decimalMark };
  const source = await DataSource.open(fewShot, { ...reading, purpose: 'examples' });
  try {
    for await (const record of source.records())
      if (examples.push(atPlace(record, toExample)) === (shots ?? MAX_UNASKED + 1)) break;
  } finally {
    await source.close();
  }
  if (examples.length < (shots ?? 1))
    throw invalid('`fewShot`', `at least ${shots ?? 1} rows in ${fewShot}`, examples.length, 'INVALID_INPUT');
  if (shots !== undefined || examples.length <= MAX_UNASKED) return examples;
  const problem = `${fewShot} has more than ${MAX_UNASKED} rows; say how many to use with \`shots\``;
  throw badOptions(`\`fewShot\`: ${problem}`);
}

function findReply(row: Row, map: ColumnMap, isLettered: boolean): string {
  // A worked solution shows more than its result.
  const solution = map.answer === undefined ? cellNamed(row, 'solution') : undefined;
  const worked = typeof solution?.value === 'string' && solution.value !== '' ? solution : undefined;
  const cell = findCell(row, 'completion', map) ?? worked ?? findCell(row, 'answer', map);
  if (!cell) throw missingCell(row, 'answer', map);
  // MMLU's answer is an index, and the prompt lists letters.
  const choices = readChoices(row, {});
  const right = typeof choices !== 'string' && choices.texts.length > 0 && rightChoice(cell.value, choices);
  const isIndex = typeof right === 'number' && /^\d+$/.test(String(cell.value)) && isLettered;
  const reply = isIndex ? String.fromCharCode(65 + right) : replyText(cell.value);
  if (reply !== undefined) return reply;
  throw badCell(cell, "text as the example's reply");
}
