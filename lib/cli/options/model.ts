import { type Command, Option } from 'commander';
import { PRECISIONS } from '../../engine/native.js';
import { DEVICE_OPTIONS } from '../../kernels/device.js';
import { DEFAULT_RETRIES, DEFAULT_TIMEOUT_MS, LOGPROBS_MODES } from '../../remote/options.js';
import * as parse from '../parsers.js';
import { described } from './described.js';

export function precisionOption(): Option {
  return new Option(
    '--precision <name>',
    'int8 is a faster model, close to the exact one (default: exact)',
  ).choices(PRECISIONS);
}

export function addModelOptions(command: Command): Command {
  return command
    .optionsGroup('Model:')
    .option('--model <id>', "a Hugging Face hub id or a folder; with --endpoint, one of the server's models")
    .option('--adapter <folder>', 'a PEFT LoRA adapter for the model')
    .option('--revision <name>', 'a branch, tag or commit on the hub')
    .addOption(new Option('--device <name>', 'where the model runs').choices(DEVICE_OPTIONS))
    .option('--threads <n>', 'threads for the model (default: one a core)', parse.integer(1))
    .option('--cache-size <size>', 'the most memory for the KV cache, such as 2G', parse.size)

    .optionsGroup('A model on a server:')
    .addOption(
      described(
        '--endpoint <url>',
        'a vLLM, SGLang or Coppice server; may be repeated',
        parse.repeated,
        [],
        'none',
      ),
    )
    .option('--api-key-env <name>', 'the environment variable that holds its key (default: COPPICE_API_KEY)')
    .option('--tokenizer <id>', 'a hub id or a folder (default: the model that the server names)')
    .addOption(
      new Option(
        '--endpoint-logprobs <mode>',
        'what vLLM or SGLang returns (default: found by a probe)',
      ).choices(LOGPROBS_MODES),
    )
    .option(
      '--endpoint-retries <n>',
      `after a failed request (default: ${DEFAULT_RETRIES})`,
      parse.integer(0),
    )
    .option(
      '--endpoint-timeout <seconds>',
      `for one request (default: ${DEFAULT_TIMEOUT_MS / 1000})`,
      parse.seconds,
    );
}
