// Where jobs are announced. An announcement lapses unless its job renews it, and then anyone may clear up after it.
// A job signs it with its user's key, which never goes through Redis. So a worker that has the key knows the job from
// one that was made up by someone who can only write to Redis.
import { createHash, createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { link, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import type { Redis } from 'ioredis';
import { type Announcement, PREFIX, type SignedJob } from './protocol.js';

/** Ids, by the time of their first announcement. */
const INDEX_KEY = `${PREFIX}:jobs`;
const announcementKey = (id: string) => `${PREFIX}:jobs:${id}`;
const ID = /^[0-9a-f]{16}-[0-9a-f]{16}$/;
/** The job's thread is busy while it encodes a part. */
const MIN_LIFE_MS = 10_000;

/** New for each invocation. Its first half is the same for all that write one shard of one run. */
export function newJobId(shard: unknown): string {
  const hash = createHash('sha256').update(JSON.stringify(shard)).digest('hex');
  return `${hash.slice(0, 16)}-${randomBytes(8).toString('hex')}`;
}

export async function announce(redis: Redis, { announcement, text, signature }: SignedJob, since: number) {
  const { id, timeoutMs } = announcement;
  const lifeMs = Math.ceil(Math.max(timeoutMs, MIN_LIFE_MS));
  await redis.set(announcementKey(id), `${signature} ${text}`, 'PX', lifeMs);
  await redis.zadd(INDEX_KEY, since, id);
}

/** Undefined once the job has ended or lapsed, or if Redis has forgotten it. */
export async function readJob(redis: Redis, id: string): Promise<SignedJob | undefined> {
  const [, signature, text] = /^(\w*) (.*)$/s.exec((await redis.get(announcementKey(id))) ?? '') ?? [];
  try {
    const announcement = JSON.parse(text);
    return announcement.id === id ? { announcement, text, signature } : undefined;
  } catch {
    return undefined;
  }
}

/** Oldest first. Clears up after the jobs that have lapsed. */
export async function listJobs(redis: Redis): Promise<SignedJob[]> {
  const jobs: SignedJob[] = [];
  for (const id of await redis.zrange(INDEX_KEY, 0, -1)) {
    if (!ID.test(id)) continue; // it would be read as a pattern
    const signed = await readJob(redis, id);
    if (signed) jobs.push(signed);
    else await sweep(redis, id);
  }
  return jobs;
}

/** The caller holds the shard's lock, so its earlier writers are dead, even if their announcements are not. */
export async function withdrawPredecessors(redis: Redis, id: string): Promise<void> {
  const [shard] = id.split('-');
  for (const { announcement: other } of await listJobs(redis)) {
    if (other.id !== id && other.id.startsWith(shard)) await withdraw(redis, other.id);
  }
}

export async function withdraw(redis: Redis, id: string): Promise<void> {
  await redis.del(announcementKey(id));
  await sweep(redis, id);
}

/** Safe even if the job is alive after all: it posts again whatever it misses. */
export async function sweep(redis: Redis, id: string): Promise<void> {
  for await (const keys of redis.scanStream({ match: `${PREFIX}:${id}:*`, count: 1000 })) {
    if (keys.length > 0) await redis.unlink(keys);
  }
  await redis.zrem(INDEX_KEY, id);
}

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
