import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import { getRequestListener } from '@hono/node-server';
import { Hono } from 'hono';
import { CoppiceError, messageOf } from '../core/errors.js';
import { type Engine, engineFingerprint } from '../engine/engine.js';
import { guardAccess } from './access.js';
import { drainRefused } from './body.js';
import { createMetrics } from './metrics.js';
import { checkAccessOptions, type Settings } from './options.js';
import { errorReply, HttpError } from './responses.js';
import { addChatRoutes } from './routes/chat.js';
import { addCompletionRoutes } from './routes/completions.js';
import { addControlRoutes, addInfoRoutes } from './routes/control.js';
import { addCoppiceRoutes } from './routes/coppice.js';
import { addSglangRoutes } from './routes/sglang.js';
import { addTokenizerRoutes } from './routes/tokenizer.js';
import { addWeightRoutes } from './routes/weights.js';
import { type App, Service } from './service.js';
import { Vocabulary } from './text.js';

/** Longer than clients keep an idle connection, so that none sends into one that is closing. */
const KEEP_ALIVE_MS = 620_000;
/** A trainer opens all its connections at once. */
const BACKLOG = 4096;
/** How long a stopping server waits for clients to take their replies. */
const GRACE_MS = 2000;

export interface Server {
  url: string;
  /** Requests in flight reply with the tokens so far. The engine stays open. */
  close(): Promise<void>;
}

function createApp(service: Service): App {
  const app: App = new Hono();
  const metrics = createMetrics(service);
  app.use(metrics.measure, drainRefused, guardAccess(service.settings));
  app.get('/metrics', metrics.expose);
  addChatRoutes(app, service);
  addCompletionRoutes(app, service);
  addControlRoutes(app, service);
  addCoppiceRoutes(app, service);
  addInfoRoutes(app, service);
  addSglangRoutes(app, service);
  addTokenizerRoutes(app, service);
  addWeightRoutes(app, service);
  app.notFound(({ req }) => {
    throw new HttpError(404, 'INVALID_ARGUMENT', `there is no route ${req.method} ${req.path}`);
  });
  app.onError((error, c) => errorReply(error, c, service.settings));
  return app;
}

export async function serve(engine: Engine, settings: Settings): Promise<Server> {
  await checkAccessOptions(settings);
  const vocabulary = await Vocabulary.of(engine.hasTokenizer ? engine.tokenizer : undefined);
  const service = new Service(engine, settings, vocabulary, await engineFingerprint(engine));
  for (const [name, folder] of Object.entries(settings.adapter ?? {}))
    await service.loadAdapter(name, folder);

  const listener = getRequestListener(createApp(service).fetch, { overrideGlobalObjects: false });
  const handling = new Set<Promise<void>>();
  // No deadline for a whole request: an upload may take long, and `readChunks` ends one that stalls.
  const options = { keepAliveTimeout: KEEP_ALIVE_MS, requestTimeout: 0, headersTimeout: 60_000 };
  const server = createServer(options, (request, response) => {
    const closed = new Promise((resolve) => response.once('close', resolve));
    const handled = Promise.allSettled([listener(request, response), closed]).then(() => {
      handling.delete(handled);
    });
    handling.add(handled);
  });

  const { host, port } = settings;
  await once(server.listen({ host, port, backlog: BACKLOG }), 'listening').catch((cause) => {
    throw new CoppiceError('IO_ERROR', `cannot listen on ${host}, port ${port}: ${messageOf(cause)}`);
  });

  async function close(): Promise<void> {
    server.close();
    service.admission.close();
    const deadline = setTimeout(() => server.closeAllConnections(), GRACE_MS);
    while (handling.size > 0) await Promise.all(handling);
    clearTimeout(deadline);
    server.closeAllConnections();
  }
  const { port: bound } = server.address() as AddressInfo;
  return { url: `http://${isIPv6(host) ? `[${host}]` : host}:${bound}`, close };
}
