// A workbook is a zip archive of XML parts. They are parsed as they are unpacked. The spreadsheet libraries on npm
// round long ids, and hold a whole sheet or bound nothing.
import { posix } from 'node:path';
import { Readable } from 'node:stream';
import crc32 from 'crc-32';
import { SaxesParser } from 'saxes';
import yauzl from 'yauzl';
import type { SeekableFile } from '../../text/file.js';
import { badInput } from '../../text/record.js';
import { checkBlock, type ReaderOptions } from './reader-options.js';

export type Attributes = Record<string, string | undefined>;

/** Tags come without their namespace's prefix. */
interface XmlListener {
  open?(tag: string, attributes: Attributes): void;
  /** `takeText` gives the text of the cell or shared string so far. False keeps counting towards a row's limits. */
  close?(tag: string, takeText: () => string): boolean;
}

const CHUNK_BYTES = 2 ** 16;
const MAX_PARTS = 2 ** 14;
/** Of tags and attributes in one item. A full row of 16,384 cells has about a fifth as many. */
const MAX_MARKUP = 2 ** 19;
/** Of the XML of one item. A spreadsheet's cell holds 32,767 characters at most. */
const MAX_CHARS = 2 ** 22;

export class Archive {
  private constructor(
    readonly name: string,
    private readonly zip: yauzl.ZipFile,
    /** By path in lower case. */
    readonly parts: ReadonlyMap<string, yauzl.Entry>,
    private readonly options: ReaderOptions,
  ) {}

  static async open(file: SeekableFile, options: ReaderOptions): Promise<Archive> {
    async function* chunks(start: number, end: number) {
      for (let at = start; at < end; at += CHUNK_BYTES)
        yield await file.read(at, Math.min(at + CHUNK_BYTES, end));
    }
    const reader = new (class extends yauzl.RandomAccessReader {
      override _readStreamForRange = (start: number, end: number) =>
        Readable.from(chunks(start, end), { objectMode: false });
    })();
    const zip = await yauzl.fromRandomAccessReaderPromise(reader, file.size, { autoClose: false });
    const parts = new Map<string, yauzl.Entry>();
    if (zip.entryCount <= MAX_PARTS)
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
    // Text is in the runs <t> or in <v>, but not within <rPh>, which hints at its pronunciation.
    let [text, isText, isHint] = ['', false, false];
    const addText = (piece: string) => {
      if (isText) text += piece;
    };
    // XML cannot hold control characters, so they are written as _x000D_.
    const takeText = () => {
      const taken = text.replace(/_x([\da-fA-F]{4})_/g, (_, hex) => String.fromCharCode(Number(`0x${hex}`)));
      text = '';
      return taken;
    };
    parser.on('text', addText);
    parser.on('cdata', addText);
    parser.on('attribute', () => void markup++);
    parser.on('opentag', ({ name, attributes }) => {
      const tag = local(name);
      markup++;
      isHint ||= tag === 'rPh';
      isText = (tag === 't' || tag === 'v') && !isHint;
      listener.open?.(tag, attributes as Attributes);
    });
    parser.on('closetag', ({ name }) => {
      isHint &&= local(name) !== 'rPh';
      isText = false;
      if (listener.close?.(local(name), takeText) ?? true) [size, markup, text] = [0, 0, ''];
    });

    const [entry, decoder] = [this.#entry(path), new TextDecoder('utf-8', { fatal: true })];
    let checksum = 0;
    for await (const chunk of await this.zip.openReadStreamPromise(entry)) {
      checksum = crc32.buf(chunk, checksum);
      const xml = decoder.decode(chunk, { stream: true });
      size += xml.length;
      parser.write(xml);
      yield;
      if (markup <= MAX_MARKUP && size <= MAX_CHARS) continue;
      const limit = size > MAX_CHARS ? `${MAX_CHARS} characters` : `${MAX_MARKUP} tags and attributes`;
      throw badInput(`${place()}: its XML has more than ${limit}`);
    }
    if (checksum >>> 0 !== entry.crc32) throw new Error(`${path} does not match its checksum`);
    parser.close();
  }

  /** For a part whose content is kept. The zip reader holds a part to the size that it declares. */
  async parseWhole(path: string, listener: XmlListener): Promise<void> {
    const bytes = this.#entry(path).uncompressedSize;
    checkBlock(`${this.name}: ${path}`, bytes, this.options, 'save the sheet as "CSV UTF-8"');
    for await (const _ of this.parse(path, listener));
  }

  /** The attributes of every tag in a small part, each with its `tag`. */
  async readTags(path: string): Promise<Attributes[]> {
    const tags: Attributes[] = [];
    const open = (tag: string, attributes: Attributes) => tags.push({ ...attributes, tag });
    await this.parseWhole(path, { open, close: () => false });
    return tags;
  }

  /** The parts that the one at `path` refers to. */
  async readRelations(path: string): Promise<{ id?: string; type: string; path: string }[]> {
    const { dir, base } = posix.parse(path);
    const tags = await this.readTags(posix.join(dir, '_rels', `${base}.rels`));
    return tags.map(({ Id: id, Type = '', Target = '' }) => ({
      id,
      type: posix.basename(Type),
      path: posix.resolve('/', dir, Target).slice(1),
    }));
  }

  #entry(path: string): yauzl.Entry {
    const entry = this.parts.get(path.toLowerCase());
    if (!entry) throw new Error(`it lacks ${path}`);
    return entry;
  }
}
