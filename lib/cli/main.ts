#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import { CoppiceError } from '../core/errors.js';
import { VERSION } from '../core/package.js';
import { printable } from '../text/printable.js';
import { addCommands } from './commands.js';
import { exitStatus, FAILURE } from './exit-status.js';
import { speakOf, withFlagNames } from './flags.js';
import { escapeOutput } from './terminal.js';

function report(error: unknown): void {
  if (error instanceof CoppiceError) {
    // A newline in a complaint about data is the data's own. Others may quote a traceback.
    const message = withFlagNames(error.code === 'INVALID_INPUT' ? printable(error.message) : error.message);
    console.error(`error: ${message} [${error.code}]`);
  } else if (!(error instanceof CommanderError)) console.error(error); // Commander prints its own
  process.exitCode = exitStatus(error);
}

escapeOutput();
// Node would print it straight to the descriptor.
process.on('uncaughtException', (error) => {
  console.error(error);
  process.exit(FAILURE);
});
// A reader that leaves early, such as `head`, is no reason to lose work.
for (const stream of [process.stdout, process.stderr]) {
  stream.on('error', (error) => {
    if (error.code !== 'EPIPE') process.exitCode = FAILURE;
  });
}

const program = new Command('coppice')
  .description('A fast, bit-exact rollout backend for reinforcement learning')
  .version(VERSION)
  .configureHelp({ subcommandTerm: (command) => command.name() })
  .addHelpText('after', '\nFor the flags of a command: coppice COMMAND --help')
  .hook('preAction', (_, command) => speakOf(command))
  .exitOverride();
await addCommands(program, process.argv.slice(2));

try {
  await program.parseAsync();
} catch (error) {
  report(error);
}

// An environment on the main thread may have left a socket or a timer open.
for (const stream of [process.stdout, process.stderr])
  await new Promise((resolve) => stream.write('', resolve));
process.exit();
