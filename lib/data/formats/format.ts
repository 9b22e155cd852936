// Which reader a file needs. Its content decides, and its name only where the content could be either.
import { stat } from 'node:fs/promises';
import { CoppiceError } from '../../core/errors.js';
import { unpack, utf8Chunks } from '../../text/bytes.js';
import { type InputFile, spool } from '../../text/file.js';
import { readJsonl } from '../../text/jsonl.js';
import { parseJson, TooDeep } from '../../text/literal.js';
import { isRow, type Reader } from '../../text/record.js';
import { FORMATS_READ, SIGNATURES } from '../../text/signatures.js';
import { openJson } from './json.js';
import { blockLimit, type ReaderOptions } from './reader-options.js';

const BINARY_FORMATS = ['parquet', 'arrow', 'xlsx'] as const;
export const INPUT_FORMATS = ['jsonl', 'json', 'csv', 'tsv', ...BINARY_FORMATS] as const;
export type InputFormat = (typeof INPUT_FORMATS)[number];

const HEAD_BYTES = 2 ** 18;
/** How many times larger than its compressed form a large binary file may be. */
const MOST_GROWTH = 100;

type FormatOptions = ReaderOptions & { inputFormat?: InputFormat };

/** `sheet` is the title of the one that is wanted, and of the one that is read. `own` takes a temporary copy, to close. */
export async function openReader(
  file: InputFile,
  sheet: string | undefined,
  options: FormatOptions,
  own: (file: InputFile) => void,
): Promise<{ read: Reader; sheet?: string }> {
  const { head, chunks, wasPacked, close } = await unpack(file);
  try {
    const format = options.inputFormat ?? BINARY_FORMATS.find((each) => SIGNATURES[each].test(head));
    if (sheet !== undefined && format !== 'xlsx')
      throw new Error(`it is no workbook, so it has no sheet '${sheet}'`);
    if (!BINARY_FORMATS.some((each) => each === format)) {
      await close(); // a decompressor may hold much memory
      return { read: await openText(file, options) };
    }

    const seekable = wasPacked ? await spool(file.name, limited(file, chunks, options)) : file;
    if (wasPacked) own(seekable);
    if (format === 'xlsx') return await (await import('./xlsx.js')).openXlsx(seekable, sheet, options);
    const read =
      format === 'arrow'
        ? (await import('./arrow.js')).readArrow
        : (await import('./parquet.js')).readParquet;
    return { read: () => read(seekable, options) };
  } finally {
    await close();
  }
}

/** Keeps a small compressed file from filling TMPDIR. */
async function* limited(
  file: InputFile,
  chunks: AsyncIterable<Buffer>,
  options: ReaderOptions,
): AsyncGenerator<Buffer> {
  const { size } = await (file.copy?.stat() ?? stat(file.path ?? file.name));
  const limit = Math.max(blockLimit(options), MOST_GROWTH * size);
  let total = 0;
  for await (const chunk of chunks) {
    total += chunk.length;
    if (total > limit)
      throw new CoppiceError(
        'INVALID_INPUT',
        `${file.name} unpacks to more than ${limit} bytes; unpack it yourself`,
      );
    yield chunk;
  }
}

async function openText(file: InputFile, options: FormatOptions): Promise<Reader> {
  const { inputFormat, encoding } = options;
  const head = await headOf(file, encoding);
  // A stray zero byte in a later row is no sign.
  const isBinary = /^[^\n]*\0/.test(head) || /(\0[^\0]*){8}/.test(head.slice(0, 1024));
  const format = inputFormat ?? textFormatOf(head, /\.(jsonl|ndjson)(\.(gz|zstd?))?$/i.test(file.name));
  if (format === 'jsonl') return () => readJsonl(file, options);
  if (/^\s*```/.test(head)) throw new Error('line 1 is a Markdown code fence; remove it and the closing one');
  if (format === 'json') return openJson(file, options);
  if (isBinary) throw new Error(`it holds binary data; expected ${FORMATS_READ}`);
  if (Buffer.byteLength(head) >= HEAD_BYTES && !/[\r\n]/.test(head))
    throw new Error(`expected a header in line 1, which is longer than ${HEAD_BYTES} bytes`);
  const { openCsv } = await import('./csv.js');
  return openCsv(file, head, {
    ...options,
    delimiter: options.delimiter ?? (format === 'tsv' ? '\t' : undefined),
  });
}

async function headOf(file: InputFile, encoding: string | undefined): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of utf8Chunks(file, encoding)) {
    chunks.push(chunk);
    size += chunk.length;
    if (size >= HEAD_BYTES) break;
  }
  return Buffer.concat(chunks).toString();
}

function textFormatOf(head: string, isNamedJsonl: boolean): InputFormat {
  const lines = head
    .split(/[\r\n]+/)
    .filter((line) => line.trim() !== '')
    .slice(0, 100);
  const [first, second] = lines.map((line) => line.trim());
  if (first === undefined) return 'jsonl';
  if (isObject(first)) return second !== undefined || isNamedJsonl ? 'jsonl' : 'json';
  if (isNamedJsonl && first.startsWith('{') && Buffer.byteLength(lines[0]) >= HEAD_BYTES) return 'jsonl';

  const opensJson = /^(\{\s*(["'}]|$)|\[\s*([[\]{"\d]|$))/.test(first);
  const goesOn = first.startsWith('[') ? !first.endsWith(']') : /[[{,:]$/.test(first);
  // Rows on lines of their own, under a first line that is malformed.
  const hasRowLines = lines.some((line) => /^\ufeff?\{\s*"/.test(line) && isObject(line));
  const isClosedLater = lines.some((line) => /^\s*[\]}]|[\],]\s*$/.test(line) && line !== lines[0]);
  if (hasRowLines && !(opensJson && goesOn && isClosedLater)) return 'jsonl';
  if (opensJson)
    return isNamedJsonl && first.startsWith('{') && !goesOn && !first.includes('}{') ? 'jsonl' : 'json';
  if (/^(\/[/*]|#)/.test(first) && lines.some((line) => /^[[{]\s*$/.test(line))) return 'json';
  return isNamedJsonl && !/[,;\t|]/.test(head) ? 'jsonl' : 'csv';
}

function isObject(line: string): boolean {
  try {
    return isRow(parseJson(line.trim()));
  } catch (error) {
    return error instanceof TooDeep && /^\{.*\}$/s.test(line.trim());
  }
}
