import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { estimateBytes, type NewRow } from '../../lib/data/run/columns.js';
import { PartWriter } from '../../lib/data/run/writer.js';
import { sampleRow } from './rows.js';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const pair = (id: string) => [sampleRow(id, 0), sampleRow(id, 1)];

function writerWith(bytes: number, disk: () => Promise<void> = async () => {}) {
  const written: string[] = [];
  const writePart = (rows: readonly NewRow[]) => {
    written.push(rows.map((row) => row.task_id).join(''));
    return disk();
  };
  return { written, writer: new PartWriter(writePart, { intervalMs: 30_000, bytes }) };
}

test('commits by the clock, even if nothing more arrives', async () => {
  const { writer, written } = writerWith(Infinity);
  await writer.append(pair('a'));
  await vi.advanceTimersByTimeAsync(29_999);
  await writer.append(pair('b'));
  expect(written).toEqual([]);
  await vi.advanceTimersByTimeAsync(1);
  expect(written).toEqual(['aabb']);
  await writer.flush();
  expect(written).toEqual(['aabb']);
});

test('commits by size, and never splits a group', async () => {
  const { writer, written } = writerWith(3 * estimateBytes(sampleRow('a', 0)));
  for (const id of 'abc') await writer.append(pair(id));
  expect(written).toEqual(['aabb']);
  await writer.flush();
  expect(written).toEqual(['aabb', 'cc']);
});

test('holds the producer back while the disk is busy', async () => {
  const { writer } = writerWith(Infinity, () => new Promise((resolve) => setTimeout(resolve, 5000)));
  await writer.append(pair('a'));
  await vi.advanceTimersByTimeAsync(30_000);
  const appended = vi.fn();
  void writer.append(pair('b')).then(appended);
  await vi.advanceTimersByTimeAsync(4999);
  expect(appended).not.toHaveBeenCalled();
  await vi.advanceTimersByTimeAsync(1);
  expect(appended).toHaveBeenCalled();
});

test('reports a failed timed commit at the next call, and writes no more', async () => {
  const { writer, written } = writerWith(Infinity, () => Promise.reject(new Error('full')));
  await writer.append(pair('a'));
  await vi.advanceTimersByTimeAsync(30_000);
  await expect(writer.append(pair('b'))).rejects.toThrow('full');
  await expect(writer.flush()).rejects.toThrow('full');
  expect(written).toEqual(['aa']);
});
