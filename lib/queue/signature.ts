// A job signs its announcement with its user's key, which never goes through Redis. So a worker that has the key
// knows the job from one that was made up by someone who can only write to Redis.
import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { link, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import type { Announcement, SignedJob } from './protocol.js';

export function keyPath(): string {
  return join(process.env.XDG_CONFIG_HOME || join(homedir(), '.config'), 'coppice', 'queue-key');
}

export async function readKey(): Promise<string | undefined> {
  const key = process.env.COPPICE_QUEUE_KEY || (await readFile(keyPath(), 'utf8').catch(() => ''));
  return key.trim() || undefined;
}

/** Undefined where there is none and none can be stored. Of jobs that start at once, all get the same one. */
export async function readOrMakeKey(): Promise<string | undefined> {
  const known = await readKey();
  if (known) return known;
  const draft = `${keyPath()}.${randomBytes(8).toString('hex')}`;
  try {
    await mkdir(dirname(draft), { recursive: true, mode: 0o700 });
    await writeFile(draft, `${randomBytes(32).toString('hex')}\n`, { mode: 0o600 });
    await link(draft, keyPath()).finally(() => rm(draft));
  } catch {} // another job came first, or the folder is read-only
  return readKey();
}

export function sign(announcement: Announcement, key: string | undefined): SignedJob {
  const text = JSON.stringify(announcement);
  return { announcement, text, signature: key === undefined ? '' : hmac(text, key) };
}

export function isSigned({ text, signature }: SignedJob, key: string | undefined): boolean {
  if (key === undefined) return false;
  const [expected, given] = [hmac(text, key), signature].map((each) => Buffer.from(each));
  return expected.length === given.length && timingSafeEqual(expected, given);
}

function hmac(text: string, key: string): string {
  return createHmac('sha256', key).update(text).digest('hex');
}
