import { once } from 'node:events';
import { basename, resolve } from 'node:path';
import { finished } from 'node:stream';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { INT32_MAX } from '../core/check.js';
import { Engine } from '../engine/engine.js';
import type { Precision } from '../engine/native.js';
import { DEVICE_OPTIONS, type DeviceOption } from '../kernels/device.js';
import { checkWeightsRoot } from '../server/paths.js';
import { checkExposure, DEFAULTS, type Settings } from '../server/settings.js';
import { catchInterruption } from './interruption.js';
import { downloadDisplay } from './job-display.js';
import { precisionOption } from './options/model.js';
import * as parse from './parsers.js';
import { StatusLine } from './status-line.js';

interface Flags extends Settings {
  revision?: string;
  device?: DeviceOption;
  precision?: Precision;
  threads?: number;
  cacheSize?: number;
  untilStdinEnds?: boolean;
  /** Folders by name. */
  adapter?: Map<string, string>;
}

function namedFolder(text: string, earlier: Flags['adapter'] = new Map()): Flags['adapter'] {
  // A path may hold '=' too, but a name does not start like a path.
  const [, name = basename(resolve(text)), folder = text] = /^([^=/.][^=]*)=(.+)$/.exec(text) ?? [];
  if (earlier.has(name)) throw new InvalidArgumentError(`Two adapters are named '${name}'.`);
  return new Map([...earlier, [name, folder]]);
}

export function addServeCommand(program: Command): void {
  const count = parse.integer(1, INT32_MAX);
  program
    .command('serve')

    .optionsGroup('Model:')
    .requiredOption('--model <id>', 'a Hugging Face hub id or a folder')
    .option('--revision <name>', 'a branch, tag or commit on the hub')
    .option('--served-model-name <name>', 'what requests call it (default: as --model)')
    .option('--adapter <[name=]folder>', 'a PEFT LoRA adapter; may be repeated', namedFolder)
    .addOption(new Option('--device <name>', 'where the model runs').choices(DEVICE_OPTIONS))
    .addOption(precisionOption())
    .option('--threads <n>', 'threads for the model (default: one a core)', parse.integer(1))
    .option('--cache-size <size>', 'the most memory for the KV cache, such as 2G', parse.size)

    .optionsGroup('Access:')
    .option('--host <address>', 'any but loopback needs an API key', DEFAULTS.host)
    .option('--port <n>', '0 takes a free one', parse.integer(0, 65_535), DEFAULTS.port)
    .option('--api-key <key>', 'which requests must bear (default: COPPICE_API_KEY)')
    .option('--weights-root <folder>', 'where requests may load weights and adapters from (default: nowhere)')
    .option('--until-stdin-ends', 'stop when the process that holds the other end of stdin is gone')

    .optionsGroup('Limits:')
    .addOption(
      new Option('--max-body-size <size>', 'of a JSON request')
        .argParser(parse.size)
        .default(DEFAULTS.maxBodySize, '256M'),
    )
    .option('--max-upload-size <size>', 'of weights (default: the model in float32, plus 10%)', parse.size)
    .option('--max-n <n>', 'samples of one prompt', count, DEFAULTS.maxN)
    .option('--max-sequences <n>', 'of one request', count, DEFAULTS.maxSequences)
    .option('--max-queued <n>', 'unfinished sequences of all requests', count, DEFAULTS.maxQueued)
    .option('--max-logprobs <n>', 'likeliest tokens at each position', count, DEFAULTS.maxLogprobs)
    .option('--max-reply-logprobs <n>', 'sequences x tokens x top logprobs', count, DEFAULTS.maxReplyLogprobs)
    .action(run);
}

/** The kernel closes a pipe however its writer dies. The signal also ends a server that is still loading. */
function stopWithStdin(): void {
  finished(process.stdin.resume(), { writable: false }, () => process.kill(process.pid, 'SIGTERM'));
  process.stdin.unref?.(); // a file has none
}

async function run({
  revision,
  device,
  precision,
  threads,
  cacheSize,
  adapter,
  untilStdinEnds,
  ...flags
}: Flags): Promise<void> {
  const settings = { ...flags, apiKey: flags.apiKey ?? (process.env.COPPICE_API_KEY || undefined) };
  checkExposure(settings);
  await checkWeightsRoot(settings.weightsRoot);

  if (untilStdinEnds) stopWithStdin();

  const line = new StatusLine();
  const [{ serve }, engine] = await Promise.all([
    import('../server/server.js'),
    Engine.load(settings.model, {
      revision,
      device,
      precision,
      threads,
      cacheBytes: cacheSize,
      onProgress: downloadDisplay(line),
      // The server enforces its own, a whole request at a time.
      limits: { n: INT32_MAX, sequencesPerRequest: INT32_MAX, queuedSequences: INT32_MAX },
    }).finally(() => line.end()),
  ]);
  try {
    const server = await serve(engine, settings, adapter);
    const interrupted = once(catchInterruption(), 'abort');
    process.stdout.write(`listening on ${server.url}\n`);
    await interrupted;
    await server.close();
  } finally {
    await engine.close();
  }
}
