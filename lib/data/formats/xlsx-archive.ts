// A workbook is a zip archive of XML parts. They are parsed as they are unpacked.
import { Readable } from 'node:stream';
import crc32 from 'crc-32';
import { SaxesParser } from 'saxes';
import yauzl from 'yauzl';
import { CoppiceError } from '../../core/errors.js';
import { decoded } from '../../text/bytes.js';
import type { SeekableFile } from '../../text/file.js';
import { blockLimit, blockTooLarge, type ReaderOptions } from './reader-options.js';

export type Attributes = Record<string, string | undefined>;

/** Tags come without their namespace's prefix. */
export interface XmlListener {
  open?(tag: string, attributes: Attributes): void;
  text?(text: string): void;
  /** True at the end of an item, such as a row. The limits on a row hold from one to the next. */
  close?(tag: string): boolean;
}

const CHUNK_BYTES = 2 ** 16;
const MOST_PARTS = 2 ** 14;
/** Of tags and attributes in one item. A full row of 16,384 cells has about a fifth as many. */
const MOST_MARKUP = 2 ** 19;
/** Of the XML of one item. A spreadsheet's cell holds 32,767 characters at most. */
const MOST_CHARS = 2 ** 22;

class Ranges extends yauzl.RandomAccessReader {
  constructor(private readonly file: SeekableFile) {
    super();
  }

  override _readStreamForRange(start: number, end: number): Readable {
    const { file } = this;
    async function* chunks() {
      for (let at = start; at < end; at += CHUNK_BYTES)
        yield await file.read(at, Math.min(at + CHUNK_BYTES, end));
    }
    return Readable.from(chunks(), { objectMode: false });
  }
}

export class Archive {
  private constructor(
    readonly name: string,
    private readonly zip: yauzl.ZipFile,
    /** By path in lower case. */
    readonly parts: ReadonlyMap<string, yauzl.Entry>,
    private readonly options: ReaderOptions,
  ) {}

  static async open(file: SeekableFile, options: ReaderOptions): Promise<Archive> {
    const zip = await yauzl.fromRandomAccessReaderPromise(new Ranges(file), file.size, { autoClose: false });
    const parts = new Map<string, yauzl.Entry>();
    if (zip.entryCount <= MOST_PARTS)
      for await (const entry of zip.eachEntry()) parts.set(entry.fileName.toLowerCase(), entry);
    return new Archive(file.name, zip, parts, options);
  }

  /** Pauses after each chunk, for the caller to take what its listener has gathered. */
  async *parse(
    path: string,
    listener: XmlListener,
    place = () => `${this.name}, ${path}`,
  ): AsyncGenerator<void> {
    const parser = new SaxesParser({ position: false });
    const local = (tag: string) => tag.slice(tag.indexOf(':') + 1);
    let [size, markup] = [0, 0];
    parser.on('attribute', () => void markup++);
    parser.on('opentag', ({ name, attributes }) => {
      markup++;
      listener.open?.(local(name), attributes as Attributes);
    });
    parser.on('closetag', ({ name }) => {
      if (listener.close?.(local(name)) ?? true) size = markup = 0;
    });
    parser.on('text', (text) => listener.text?.(text));
    parser.on('cdata', (text) => listener.text?.(text));

    for await (const text of decoded(this.#bytesOf(path), 'utf-8')) {
      size += text.length;
      parser.write(text);
      yield;
      if (markup <= MOST_MARKUP && size <= MOST_CHARS) continue;
      const limit = size > MOST_CHARS ? `${MOST_CHARS} characters` : `${MOST_MARKUP} tags and attributes`;
      throw new CoppiceError('INVALID_INPUT', `${place()}: its XML has more than ${limit}`);
    }
    parser.close();
  }

  /** For a part whose content is kept. The zip reader holds a part to the size that it declares. */
  async parseWhole(path: string, listener: XmlListener): Promise<void> {
    if (this.#entry(path).uncompressedSize > blockLimit(this.options))
      throw blockTooLarge(`${this.name}: ${path}`, this.options, 'save the sheet as "CSV UTF-8"');
    for await (const _ of this.parse(path, listener));
  }

  /** The attributes of every tag in a small part, each with its `tag`. */
  async tagsOf(path: string): Promise<Attributes[]> {
    const tags: Attributes[] = [];
    await this.parseWhole(path, {
      open: (tag, attributes) => void tags.push({ ...attributes, tag }),
      close: () => false,
    });
    return tags;
  }

  async *#bytesOf(path: string): AsyncGenerator<Buffer> {
    const entry = this.#entry(path);
    let checksum = 0;
    for await (const chunk of await this.zip.openReadStreamPromise(entry)) {
      checksum = crc32.buf(chunk, checksum);
      yield chunk;
    }
    if (checksum >>> 0 !== entry.crc32) throw new Error(`${path} does not match its checksum`);
  }

  #entry(path: string): yauzl.Entry {
    const entry = this.parts.get(path.toLowerCase());
    if (!entry) throw new Error(`it lacks ${path}`);
    return entry;
  }
}
