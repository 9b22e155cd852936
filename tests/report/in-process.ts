import { format } from 'node:util';
import { Command } from 'commander';
import { vi } from 'vitest';
import { speakOf, withFlagNames } from '../../lib/cli/flags.js';

/** Runs a command without the start of a process, and gives what it prints. Its error names flags. */
export async function inProcess(add: (program: Command) => unknown, args: readonly string[]) {
  const program = new Command().exitOverride();
  add(program);
  const [command] = program.commands;
  speakOf(command);
  const [stdout, stderr] = [process.stdout, process.stderr].map((stream) =>
    vi.spyOn(stream, 'write').mockReturnValue(true),
  );
  const said = vi.spyOn(console, 'error').mockReturnValue();
  try {
    await command.parseAsync(args, { from: 'user' });
    return {
      stdout: stdout.mock.calls.map(([text]) => text).join(''),
      stderr: said.mock.calls.map((call) => format(...call)).join('\n'),
    };
  } catch (error) {
    error.message = withFlagNames(error.message);
    throw error;
  } finally {
    for (const spy of [stdout, stderr, said]) spy.mockRestore();
  }
}
