import type { Command } from 'commander';
import { invalid } from '../core/errors.js';
import { TASK_FIELDS, type TaskOptions } from '../envs/tasks/generator.js';
import * as generators from '../envs/tasks/index.js';
import { sameName } from '../text/names.js';
import { addFlags } from './flags.js';
import { write } from './stdout.js';

const BATCH_CHARS = 65_536;
const NAMES = Object.keys(generators)
  .map((name) => name.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`))
  .join(', ');

export function addTasksCommand(program: Command): void {
  const command = program.command('tasks').argument('<name>', NAMES);
  addFlags(command, 'Options', TASK_FIELDS).action(async (name: string, options: TaskOptions) => {
    const generate = Object.entries(generators).find(([known]) => sameName(known, name))?.[1];
    if (!generate) throw invalid('name', `one of ${NAMES}`, name);
    await print(generate(options));
  });
}

async function print(rows: Iterable<object>): Promise<void> {
  let batch = '';
  for (const row of rows) {
    batch += `${JSON.stringify(row)}\n`;
    if (batch.length < BATCH_CHARS) continue;
    if (!(await write(batch))) return;
    batch = '';
  }
  await write(batch);
}
