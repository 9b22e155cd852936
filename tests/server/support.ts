import type { ChildProcess } from 'node:child_process';
import { type Exit, type Flags, model, start } from '../cli/coppice.js';

/** Runs the built `coppice serve` on a free port until the test ends. The default model is the tiny Llama. */
export async function startServer(
  flags: Flags = {},
  env?: Record<string, string>,
): Promise<{ url: string; child: ChildProcess; exit: Promise<Exit> }> {
  const { child, exit } = start(
    'serve',
    { model: model('llama'), port: 0, threads: 1, ...flags },
    { env: { COPPICE_API_KEY: '', ...env } },
  );
  const url = await new Promise<string>((resolve, reject) => {
    let printed = '';
    child.stdout?.on('data', (text) => {
      printed += text;
      const match = /^listening on (\S+)\n/.exec(printed);
      if (match) resolve(match[1]);
    });
    exit.then(({ code, stderr }) => reject(new Error(`the server exited with ${code}: ${stderr}`)), reject);
  });
  return { url, child, exit };
}
