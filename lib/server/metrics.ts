import type { Handler, MiddlewareHandler } from 'hono';
import { routePath } from 'hono/route';
import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { EngineStats } from '../engine/native.js';
import { snakeCase } from '../text/names.js';
import type { Env, Service } from './service.js';

type Helps = Partial<Record<Exclude<keyof EngineStats, 'blocks'>, string>>;

const COUNTERS: Helps = {
  prefilledTokens: 'Prompt and scored tokens that were computed',
  cachedTokens: 'Prompt and scored tokens that the cache or another sequence had',
  generatedTokens: 'Sampled tokens',
  recomputedTokens: 'Tokens computed again after a preemption or an update',
  preemptions: 'Sequences that had to give up their blocks',
  steps: 'Forward passes',
};

const GAUGES: Helps = {
  runningSequences: 'Sequences in the batch',
  waitingSequences: 'Sequences that wait for room, or for a pause to end',
  weightBytes: 'Memory of the weights',
  cacheBytes: 'The limit of the KV cache',
  cacheBytesUsed: 'What the KV cache holds',
};

/** As nginx logs a client that left. */
const CLIENT_LEFT = 499;

function addEngineMetrics(registry: Registry, { engine, admission }: Service): void {
  const describe = (name: string, help: string) => ({ name: `coppice_${name}`, help, registers: [registry] });
  const gauge = (name: string, help: string, read: () => number) => {
    const metric: Gauge = new Gauge({ ...describe(name, help), collect: () => metric.set(read()) });
  };

  for (const [key, help] of Object.entries(COUNTERS)) {
    new Counter({
      ...describe(`${snakeCase(key)}_total`, help),
      collect() {
        this.reset();
        this.inc(engine.stats()[key as keyof Helps]);
      },
    });
  }
  for (const [key, help] of Object.entries(GAUGES))
    gauge(snakeCase(key), help, () => engine.stats()[key as keyof Helps]);
  gauge('held_blocks', 'Blocks of 16 tokens that running sequences hold', () => engine.stats().blocks.held);
  gauge('requests_in_flight', 'Requests that generate or score', () => admission.requests);
  gauge('weights_version', '0 for the weights as loaded', () => engine.version);
  gauge('paused', '1 during a pause', () => Number(engine.isPaused));
}

export function createMetrics(service: Service): { measure: MiddlewareHandler<Env>; expose: Handler<Env> } {
  const registry = new Registry();
  addEngineMetrics(registry, service);
  const durations = new Histogram({
    name: 'coppice_request_seconds',
    help: 'From the headers of a request to the end of its reply',
    labelNames: ['route', 'status'],
    buckets: [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000],
    registers: [registry],
  });

  const measure: MiddlewareHandler<Env> = (c, next) => {
    const response = c.env.outgoing;
    const end = durations.startTimer({ route: routePath(c, -1) }); // the pattern, so that labels are few
    response.once('close', () => {
      // A client may take its refusal and leave while its body is being drained.
      const isAnswered = response.writableFinished || (response.headersSent && response.statusCode >= 400);
      end({ status: isAnswered ? response.statusCode : CLIENT_LEFT });
    });
    return next();
  };
  return {
    measure,
    expose: async (c) => c.text(await registry.metrics(), 200, { 'Content-Type': registry.contentType }),
  };
}
