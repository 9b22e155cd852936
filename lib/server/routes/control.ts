// Pausing, aborting and the cache, in vLLM's words and in SGLang's.
import { z } from 'zod';
import { CoppiceError, invalid } from '../../core/errors.js';
import { readJson } from '../body.js';
import { fields, neutral, parse, queryFlag } from '../schema.js';
import type { App, Service } from '../service.js';

const pauseQuery = fields({
  mode: z.enum(['abort', 'wait', 'keep']).optional(),
  wait_for_inflight_requests: queryFlag.optional(),
  clear_cache: queryFlag.default(true),
});

const resetQuery = fields({
  reset_running_requests: queryFlag.pipe(z.literal(false, 'false: an update resets them itself')).optional(),
  reset_external: queryFlag.optional(), // there is no other cache
});

const pauseBody = fields({ mode: z.enum(['abort', 'retract', 'in_place']).default('abort') });
const continueBody = fields({ torch_empty_cache: neutral(false) });
const abortBody = fields({ rid: z.string().optional(), abort_all: z.boolean().optional() });

export function addControlRoutes(app: App, service: Service): void {
  const { engine, traffic } = service;

  app.post('/pause', async (c) => {
    // A mode in the body must not pass for the default, which aborts.
    await readJson(c.env.incoming, service.settings.maxBodySize, (body) => parse(fields({}), body));
    const query = parse(pauseQuery, c.req.query());
    const { mode = query.wait_for_inflight_requests ? 'wait' : 'abort' } = query;
    await engine.pause({ inFlight: mode });
    if (query.clear_cache && mode !== 'keep') await engine.clearCache();
    return c.json({ status: 'paused' });
  });

  app.post('/resume', async (c) => {
    await engine.resume();
    return c.json({ status: 'resumed' });
  });

  app.get('/is_paused', (c) => c.json({ is_paused: engine.isPaused }));

  app.post('/reset_prefix_cache', async (c) => {
    parse(resetQuery, c.req.query());
    await engine.clearCache();
    return c.json({ success: true });
  });

  app.post('/pause_generation', async (c) => {
    const { mode } = await service.body(c, pauseBody);
    if (mode === 'abort') traffic.abort(); // the engine spares those that an earlier pause has queued
    await engine.pause({ inFlight: mode === 'abort' ? 'abort' : 'keep' });
    return c.json({ status: 'ok', message: 'paused' });
  });

  app.post('/continue_generation', async (c) => {
    await service.body(c, continueBody);
    await engine.resume();
    return c.json({ status: 'ok', message: 'resumed' });
  });

  app.post('/abort_request', async (c) => {
    const { rid, abort_all } = await service.body(c, abortBody);
    if (!abort_all && !rid) throw invalid('rid', "a request's id, unless abort_all is true", rid);
    traffic.abort(abort_all ? undefined : rid);
    return c.json({ success: true });
  });

  app.on(['GET', 'POST'], '/flush_cache', async (c) => {
    await engine.clearCache();
    return c.json({ success: true });
  });

  app.on('POST', ['/release_memory_occupation', '/resume_memory_occupation'], (c) => {
    throw new CoppiceError(
      'INVALID_ARGUMENT',
      `${c.req.path}: not supported; --cache-size bounds the memory`,
    );
  });

  app.get('/v1/loads', (c) => {
    const { runningSequences, waitingSequences } = engine.stats();
    const load = {
      num_reqs: traffic.requests,
      num_running_reqs: runningSequences,
      num_waiting_reqs: waitingSequences,
    };
    return c.json({ ...load, loads: [{ dp_rank: 0, ...load }] });
  });
}
