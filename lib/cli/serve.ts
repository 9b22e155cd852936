import { once } from 'node:events';
import { basename, resolve } from 'node:path';
import { finished } from 'node:stream';
import type { Command } from 'commander';
import * as s from '../core/schema.js';
import { Engine } from '../engine/engine.js';
import { engineOptions, modelFields } from '../jobs/model-options.js';
import { accessFields, checkAccessOptions, limitFields } from '../server/options.js';
import { addFlags, withFlagNames } from './flags.js';
import { catchInterruption } from './interruption.js';
import { downloadDisplay } from './job-display.js';
import { StatusLine } from './status-line.js';

function addAdapter(text: string, earlier: unknown = {}): object {
  // A path may hold '=' too, but a name does not start like a path.
  const [, name = basename(resolve(text)), folder = text] = /^([^=/.][^=]*)=(.+)$/.exec(text) ?? [];
  if (Object.hasOwn(earlier as object, name)) throw new Error(`Two adapters are named '${name}'`);
  return { ...(earlier as object), [name]: folder };
}

const servedFields = {
  ...modelFields,
  model: s.described(s.string, 'a Hugging Face hub id or a folder', { argument: 'id' }),
  adapter: s.option(s.record(s.string), 'a PEFT LoRA adapter, as [NAME=]FOLDER; may be repeated', {
    argument: 'folder',
    fromText: addAdapter,
  }),
  servedModelName: s.option(s.string, 'what requests call it', { shown: 'as --model' }),
};

const untilStdinEnds = s.option(s.boolean, 'stop when the process that holds the other end of stdin is gone');

type Flags = s.OutputOf<typeof servedFields & typeof accessFields & typeof limitFields> & {
  untilStdinEnds?: boolean;
};

export function addServeCommand(program: Command): void {
  const command = program.command('serve').action(run);
  addFlags(command, 'Model', servedFields);
  addFlags(command, 'Access', { ...accessFields, untilStdinEnds });
  addFlags(command, 'Limits', limitFields);
}

/** The kernel closes a pipe however its writer dies. The signal also ends a server that is still loading. */
function stopWithStdin(): void {
  finished(process.stdin.resume(), { writable: false }, () => process.kill(process.pid, 'SIGTERM'));
  process.stdin.unref?.(); // a file has none
}

async function run(flags: Flags): Promise<void> {
  const apiKey = flags.apiKey ?? (process.env.COPPICE_API_KEY || undefined);
  const settings = { ...flags, apiKey, formatMessage: withFlagNames };
  await checkAccessOptions(settings);
  if (flags.untilStdinEnds) stopWithStdin();

  const line = new StatusLine();
  // The server enforces its own limits, a whole request at a time.
  const limits = { n: s.INT32_MAX, sequencesPerRequest: s.INT32_MAX, queuedSequences: s.INT32_MAX };
  const options = { ...engineOptions(flags), limits };
  const [{ serve }, engine] = await Promise.all([
    import('../server/server.js'),
    Engine.load(flags.model, { ...options, onProgress: downloadDisplay(line) }).finally(() => line.end()),
  ]);
  try {
    const server = await serve(engine, settings);
    const interrupted = once(catchInterruption(), 'abort');
    process.stdout.write(`listening on ${server.url}\n`);
    await interrupted;
    await server.close();
  } finally {
    await engine.close();
  }
}
