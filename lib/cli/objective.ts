import type { Command } from 'commander';
import { invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { objectiveText } from '../kernels/loss/batch.js';
import * as presets from '../objectives/index.js';
import { sameName } from '../text/names.js';
import { addFlags } from './flags.js';

const fields = { options: s.option(s.jsonObject, 'the options of the preset, such as {"clipHigh":0.28}') };

export function addObjectiveCommand(program: Command): void {
  addFlags(program.command('objective'), 'Options', fields)
    .argument('<name>', 'a preset of docs/reference/objectives.md, such as grpo or dpo')
    .action((name: string, { options }: s.OutputOf<typeof fields>) => {
      const preset = Object.entries(presets).find(([known]) => sameName(known, name))?.[1];
      if (!preset) throw invalid('name', `one of ${Object.keys(presets).join(', ')}`, name);
      process.stdout.write(objectiveText(preset(options)));
    });
}
