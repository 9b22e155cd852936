import type { Command } from 'commander';
import { invalid } from '../core/errors.js';
import { portableText } from '../kernels/loss/portable.js';
import * as presets from '../objectives/index.js';
import { sameName } from '../text/names.js';
import * as parse from './parsers.js';

export function addObjectiveCommand(program: Command): void {
  program
    .command('objective')
    .argument('<name>', 'a preset of docs/objectives.md, such as grpo or dpo')
    .option('--options <json>', 'the options of the preset, such as {"clipHigh":0.28}', parse.jsonObject)
    .action((name: string, { options }: { options?: object }) => {
      const preset = Object.entries(presets).find(([known]) => sameName(known, name))?.[1];
      if (!preset) throw invalid('name', `one of ${Object.keys(presets).join(', ')}`, name);
      process.stdout.write(portableText(preset(options)));
    });
}
