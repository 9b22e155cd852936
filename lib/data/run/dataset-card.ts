import { join } from 'node:path';
import { writeAtomically } from '../../core/files.js';
import type { Format } from './codec.js';
import { type Column, itemType } from './columns.js';

/**
 * Tells Hugging Face `datasets` which files hold rows, and their types. Left to guess, it takes the
 * manifest for data, and fails on a JSONL column that is all null in the first part.
 */
export function writeDatasetCard(folder: string, format: Format, columns: readonly Column[]): Promise<void> {
  const features = columns.map(({ name, type }) => {
    const item = itemType(type);
    return item ? { name, list: item } : { name, dtype: type };
  });
  const card = {
    configs: [{ config_name: 'default', data_files: [{ split: 'train', path: `part-*.${format}` }] }],
    dataset_info: { features },
  };
  return writeAtomically(join(folder, '.huggingface.yaml'), `${JSON.stringify(card)}\n`); // JSON is YAML
}
