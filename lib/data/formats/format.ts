// Which reader a file needs. Its content decides, and its name only where the content could be either.
import { stat } from 'node:fs/promises';
import { isCompressed, readText, unpack } from '../../text/decode.js';
import { type InputFile, readChunks, spool } from '../../text/file.js';
import { readJsonl } from '../../text/jsonl.js';
import { parseJson, TooDeep } from '../../text/literal.js';
import { badInput, isRow, type Reader } from '../../text/record.js';
import { openJson } from './json.js';
import { blockLimit, type ReaderOptions } from './reader-options.js';
import { BINARY_FORMATS, describeBinary } from './signatures.js';

export const INPUT_FORMATS = ['jsonl', 'json', 'csv', 'tsv', 'parquet', 'arrow', 'xlsx'] as const;
export type InputFormat = (typeof INPUT_FORMATS)[number];

const HEAD_CHARS = 2 ** 18;
/** How many times larger than its compressed form a large binary file may be. */
const MAX_GROWTH = 100;

/** `sheet` is the title of the one that is wanted, and of the one that is read. Temporary files join `copies`. */
export async function openReader(
  file: InputFile,
  sheet: string | undefined,
  options: ReaderOptions & { inputFormat?: InputFormat },
  copies: InputFile[],
): Promise<{ read: Reader; sheet?: string }> {
  const head = await firstChunk(unpack(file));
  const [binary] =
    Object.entries(BINARY_FORMATS).find(([, start]) => start.test(head.toString('latin1'))) ?? [];
  const format = options.inputFormat ?? binary;
  if (sheet !== undefined && format !== 'xlsx')
    throw new Error(`it is no workbook, so it has no sheet '${sheet}'`);
  if (!(format && format in BINARY_FORMATS)) {
    const other = binary
      ? `${binary}, where text was expected`
      : await describeBinary(head, options.encoding);
    if (other) throw new Error(`it is ${other}`);
    return { read: await openText(file, format, options) };
  }

  const isPacked = isCompressed(await firstChunk(readChunks(file)));
  const seekable = isPacked ? await spool(file.name, unpackWithinLimit(file, options)) : file;
  if (isPacked) copies.push(seekable);
  if (format === 'xlsx') return (await import('./xlsx.js')).openXlsx(seekable, sheet, options);
  const { read } = await (format === 'arrow' ? import('./arrow.js') : import('./parquet.js'));
  return { read: () => read(seekable, options) };
}

async function firstChunk(chunks: AsyncIterable<Buffer>): Promise<Buffer> {
  for await (const chunk of chunks) return chunk;
  return Buffer.alloc(0);
}

/** Keeps a small compressed file from filling TMPDIR. */
async function* unpackWithinLimit(file: InputFile, options: ReaderOptions): AsyncGenerator<Buffer> {
  const { size } = await (file.copy?.stat() ?? stat(file.path ?? file.name));
  const limit = Math.max(blockLimit(options), MAX_GROWTH * size);
  let total = 0;
  for await (const chunk of unpack(file)) {
    total += chunk.length;
    if (total > limit) throw badInput(`${file.name} unpacks to more than ${limit} bytes; unpack it yourself`);
    yield chunk;
  }
}

async function openText(file: InputFile, given: string | undefined, options: ReaderOptions): Promise<Reader> {
  let head = '';
  for await (const text of readText(file, options.encoding)) {
    head += text;
    if (head.length >= HEAD_CHARS) break;
  }
  const format = given ?? inferTextFormat(head, /\.(jsonl|ndjson)(\.(gz|zstd?))?$/i.test(file.name));
  if (format === 'jsonl') return () => readJsonl(file, options);
  if (/^\s*```/.test(head)) throw new Error('line 1 is a Markdown code fence; remove it and the closing one');
  if (format === 'json') return openJson(file, options);
  if (head.length >= HEAD_CHARS && !/[\r\n]/.test(head))
    throw new Error(`expected a header in line 1, which is longer than ${HEAD_CHARS} bytes`);
  const delimiter = options.delimiter ?? (format === 'tsv' ? '\t' : undefined);
  return (await import('./csv.js')).openCsv(file, head, { ...options, delimiter });
}

/** Files called .json often hold lines, files called .jsonl an array, and a pipe has no name. */
function inferTextFormat(head: string, isNamedJsonl: boolean): InputFormat {
  const lines = head.split(/[\r\n]+/).filter((line) => line.trim() !== '');
  const [first, second] = lines.slice(0, 2).map((line) => line.trim());
  if (first === undefined) return 'jsonl';
  if (isObject(first)) return second !== undefined || isNamedJsonl ? 'jsonl' : 'json';

  // Lines whose first is malformed or cut short are still lines, so that the rest can be read.
  const later = lines.slice(1, 100);
  const opensJson = /^(\{\s*(["'}]|$)|\[\s*([[\]{"\d]|$))/.test(first);
  const goesOn = first.startsWith('[') ? !first.endsWith(']') : /[[{,:]$/.test(first);
  const isOneValue = opensJson && goesOn && later.some((line) => /^\s*[\]}]|[\],]\s*$/.test(line));
  if (!isOneValue && later.some((line) => /^\ufeff?\{\s*"/.test(line) && isObject(line))) return 'jsonl';
  const isLine = first.length >= HEAD_CHARS || (opensJson && !goesOn && !first.includes('}{'));
  if (isNamedJsonl && first.startsWith('{') && isLine) return 'jsonl';

  const hasComment = /^(\/[/*]|#)/.test(first) && later.some((line) => /^[[{]\s*$/.test(line));
  if (opensJson || hasComment) return 'json';
  return isNamedJsonl && !/[,;\t|]/.test(head) ? 'jsonl' : 'csv';
}

function isObject(line: string): boolean {
  try {
    return isRow(parseJson(line.trim()));
  } catch (error) {
    return error instanceof TooDeep && /^\{.*\}$/s.test(line.trim());
  }
}
