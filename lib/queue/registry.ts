// Where jobs are announced. An announcement lapses unless its job renews it, and then anyone may clear up after it.
import { createHash, randomBytes } from 'node:crypto';
import type { Redis } from 'ioredis';
import { PREFIX, type SignedJob } from './protocol.js';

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
