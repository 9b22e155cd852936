// New weights and adapters, from the body or from the server's disk.
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { badOptions, invalid } from '../../core/errors.js';
import { attempt } from '../../core/files.js';
import * as s from '../../core/schema.js';
import { confine } from '../access.js';
import { readChunks } from '../body.js';
import { flag, neutral, queryFlag, request } from '../fields.js';
import { errorReply, HttpError } from '../responses.js';
import type { App, RouteContext, Service } from '../service.js';

/** Each takes the model's size in temporary files. */
const MAX_UPLOADS = 4;
/** The header of a safetensors file counts too, and a tiny model's is more than a tenth of it. */
const MIN_UPLOAD_MARGIN = 2 ** 16;

const updateFields = {
  in_flight: s.optional(s.oneOf(['continue', 'wait', 'abort'])),
  dtype: s.optional(s.oneOf(['bf16', 'f16'])),
};

const uploadQuery = request({ ...updateFields, partial: s.optional(queryFlag) });

const diskBody = request({
  ...updateFields,
  model_path: s.string,
  partial: flag,
  weight_version: s.optional(s.union([s.string, s.number()], 'a string')),
  abort_all_requests: flag,
  keep_pause: flag,
  flush_cache: flag, // the cache never outlives its weights
  load_format: neutral('auto', 'safetensors'),
  is_async: neutral(false),
  torch_empty_cache: neutral(false),
  recapture_cuda_graph: neutral(false),
});

const loadBody = request({
  lora_name: s.string,
  lora_path: s.string,
  load_inplace: flag,
  pinned: flag, // every adapter stays in memory
});

const unloadBody = request({ lora_name: s.string });

const SERIALIZED_ROUTES = [
  '/update_weights_from_tensor',
  '/update_weights_from_distributed',
  '/init_weights_update_group',
  '/init_weight_transfer_engine',
  '/start_weight_update',
  '/update_weights',
];

function uploadLimit({ engine, settings }: Service): number {
  const float32Bytes = 4 * engine.model.parameterCount;
  return settings.maxUploadSize ?? float32Bytes + Math.max(Math.ceil(float32Bytes / 10), MIN_UPLOAD_MARGIN);
}

/** The body as a file, for the time of `use`. */
async function withUpload<T>(c: RouteContext, limit: number, use: (path: string) => Promise<T>): Promise<T> {
  const store = <R>(write: () => Promise<R>) => attempt('store the upload in', tmpdir(), write);
  const folder = await store(() => mkdtemp(join(tmpdir(), 'coppice-upload-')));
  try {
    const path = join(folder, 'upload.safetensors');
    await store(() => writeFile(path, readChunks(c.env.incoming, limit, 'maxUploadSize')));
    return await use(path);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

export function addWeightRoutes(app: App, service: Service): void {
  const { engine, settings, admission } = service;
  let uploads = 0;

  /** SGLang's clients read `success` and `message`, of a failure too. */
  function withSuccess(handle: (c: RouteContext) => Promise<object>) {
    return (c: RouteContext) =>
      handle(c).then(
        (reply) => c.json({ success: true, ...reply }),
        (error) => errorReply(error, c, settings, (message) => ({ success: false, message })),
      );
  }

  app.put('/coppice/weights', async (c) => {
    const given = Object.entries(c.req.query()).filter(([, value]) => value !== '');
    const { in_flight: inFlight, ...options } = s.parse('query', uploadQuery, Object.fromEntries(given));
    if (uploads === MAX_UPLOADS)
      throw new HttpError(503, 'LIMIT_EXCEEDED', `${uploads} uploads are under way`);
    uploads++;
    const version = await withUpload(c, uploadLimit(service), (path) =>
      admission.whileConnected(c.env.outgoing, (signal) =>
        engine.updateWeights(path, { ...options, inFlight, signal }),
      ),
    ).finally(() => uploads--);
    return c.json({ version });
  });

  async function updateFromDisk(c: RouteContext) {
    const body = await service.body(c, diskBody);
    const { dtype, partial, abort_all_requests: aborts } = body;
    const inFlight = body.in_flight ?? (aborts ? 'abort' : undefined);
    if (aborts && inFlight !== 'abort')
      throw invalid('in_flight', "'abort', as abort_all_requests says", inFlight);
    const path = await confine(settings.weightsRoot, 'model_path', body.model_path);
    const version = await admission.whileConnected(c.env.outgoing, async (signal) => {
      const pauses = body.keep_pause && !engine.isPaused;
      if (body.keep_pause) await engine.pause();
      return engine.updateWeights(path, { inFlight, dtype, partial, signal }).catch(async (error) => {
        if (pauses) await engine.resume();
        throw error;
      });
    });
    if (body.weight_version !== undefined) service.labels.set(version, String(body.weight_version));
    if (aborts && engine.isPaused) admission.abort(); // the engine spares those that the pause has queued
    return { message: `the weights are at version ${version}`, num_paused_requests: 0, version };
  }

  async function load(c: RouteContext) {
    const { lora_name: name, lora_path, load_inplace } = await service.body(c, loadBody);
    if (load_inplace === false && service.adapters.has(name)) {
      throw invalid('lora_name', 'a new name, since load_inplace is false', name);
    }
    const folder = await confine(settings.weightsRoot, 'lora_path', lora_path);
    const version = await service.loadAdapter(name, folder);
    return { message: `loaded the adapter '${name}'`, version };
  }

  async function unload(c: RouteContext) {
    const { lora_name: name } = await service.body(c, unloadBody);
    if (!service.adapters.delete(name))
      throw invalid('lora_name', 'a loaded adapter', name, 'MODEL_NOT_FOUND');
    engine.unloadAdapter(name);
    return { message: `unloaded the adapter '${name}'` };
  }

  app.get('/get_weight_version', (c) =>
    c.json({ weight_version: service.versionLabel(engine.version), version: engine.version }),
  );
  app.post('/update_weights_from_disk', withSuccess(updateFromDisk));
  app.on('POST', ['/v1/load_lora_adapter', '/load_lora_adapter'], withSuccess(load));
  app.on('POST', ['/v1/unload_lora_adapter', '/unload_lora_adapter'], withSuccess(unload));

  app.on('POST', SERIALIZED_ROUTES, (c) => {
    const instead = 'use PUT /coppice/weights or POST /update_weights_from_disk';
    throw badOptions(`${c.req.path}: pickled tensors and NCCL are not supported; ${instead}`);
  });
}
