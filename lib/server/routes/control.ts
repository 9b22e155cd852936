// What is being served; and pausing, aborting and the cache, in vLLM's words and in SGLang's.
import { badOptions, invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { flag, neutral, queryFlag, request, text } from '../fields.js';
import type { App, Service } from '../service.js';

const pauseQuery = request({
  mode: s.optional(s.oneOf(['abort', 'wait', 'keep'])),
  wait_for_inflight_requests: s.optional(queryFlag),
  clear_cache: s.optional(queryFlag, 'true'),
});

const noReset = s.check((resets: boolean) => !resets, 'false: an update resets them itself');
const resetQuery = request({
  reset_running_requests: s.optional(s.pipe(queryFlag, noReset)),
  reset_external: s.optional(queryFlag), // there is no other cache
});

const noFields = request({});
const pauseBody = request({ mode: s.optional(s.oneOf(['abort', 'retract', 'in_place']), 'abort') });
const continueBody = request({ torch_empty_cache: neutral(false) });
const abortBody = request({ rid: text, abort_all: flag });

export function addControlRoutes(app: App, service: Service): void {
  const { engine, admission } = service;

  app.post('/pause', async (c) => {
    // A mode in the body must not pass for the default, which aborts.
    await service.readBody(c, noFields);
    const query = s.parse('query', pauseQuery, c.req.query());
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
    s.parse('query', resetQuery, c.req.query());
    await engine.clearCache();
    return c.json({ success: true });
  });

  app.post('/pause_generation', async (c) => {
    const { mode } = await service.body(c, pauseBody);
    if (mode === 'abort') admission.abort(); // the engine spares those that an earlier pause has queued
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
    admission.abort(abort_all ? undefined : rid);
    return c.json({ success: true });
  });

  app.on(['GET', 'POST'], '/flush_cache', async (c) => {
    await engine.clearCache();
    return c.json({ success: true });
  });

  app.on('POST', ['/release_memory_occupation', '/resume_memory_occupation'], (c) => {
    throw badOptions(`${c.req.path}: not supported; \`cacheSize\` bounds the memory`);
  });

  app.get('/v1/loads', (c) => {
    const { runningSequences, waitingSequences } = engine.stats();
    const load = {
      num_reqs: admission.requests,
      num_running_reqs: runningSequences,
      num_waiting_reqs: waitingSequences,
    };
    return c.json({ ...load, loads: [{ dp_rank: 0, ...load }] });
  });
}

export function addInfoRoutes(app: App, service: Service): void {
  const { engine, name, settings } = service;
  const created = Math.floor(Date.now() / 1000);
  const card = (id: string, root: string) => ({
    id,
    object: 'model',
    created,
    owned_by: 'coppice',
    root,
    max_model_len: service.contextLength,
  });
  const numerics = { precision: engine.precision, kv_dtype: engine.kvDtype };
  const cards = () => [
    {
      ...card(name, settings.model),
      fingerprint: service.fingerprint,
      ...numerics,
      version: engine.version,
      vocab_size: engine.model.vocabSize,
      eos_token_ids: engine.model.eosTokens,
    },
    ...Array.from(service.adapters, ([id, { name: folder, fingerprint }]) => ({
      ...card(id, folder),
      parent: name,
      fingerprint,
    })),
  ];

  app.on('GET', ['/health', '/health_generate'], (c) => c.json({ status: 'ok' }));
  app.get('/v1/models', (c) => c.json({ object: 'list', data: cards() }));
  app.get('/v1/models/:id{.+}', (c) => {
    const id = service.findAdapter(c.req.param('id')) ?? name;
    return c.json(cards().find((each) => each.id === id));
  });
  app.get('/get_world_size', (c) => c.json({ world_size: 1 }));
  app.get('/workers', (c) => c.json({ workers: [{ url: new URL(c.req.url).origin }] }));
  app.on('GET', ['/server_info', '/get_server_info'], (c) =>
    c.json({
      model_path: settings.model,
      served_model_name: name,
      context_length: service.contextLength,
      device: engine.device,
      ...numerics,
      vllm_config: { model_config: { dtype: 'float32' } }, // of the activations, at every precision
      tp_size: 1,
      pp_size: 1,
      dp_size: 1,
    }),
  );
}
