// The columns that a run kept from its input.
import { badOptions, CoppiceError, describe } from '../../core/errors.js';
import { type ColumnMap, findCell } from '../../data/columns.js';
import {
  itemType,
  type KeptColumn,
  keptInput,
  type RunRow,
  STANDARD_COLUMNS,
} from '../../data/run/columns.js';
import type { Manifest } from '../../data/run/manifest.js';
import { sameName } from '../../text/names.js';
import type { Row } from '../../text/record.js';

export class KeptCells {
  private readonly kept: KeptColumn[];

  constructor(private readonly manifest: Manifest) {
    this.kept = manifest.columns.filter((column): column is KeptColumn => 'source' in column);
  }

  /** Under their names in the input. */
  of(row: RunRow): Row {
    return keptInput(this.kept, row);
  }

  /** Undefined when no column, or more than one, could hold it. */
  find(row: RunRow, role: 'prompt' | 'answer'): unknown {
    try {
      return findCell(this.of(row), role, (this.manifest.settings.map ?? {}) as ColumnMap)?.value;
    } catch (error) {
      if (error instanceof CoppiceError) return undefined;
      throw error;
    }
  }

  /** The run's name for the column of `by`, which may be spelt as in the input. */
  columnNamed(wanted: string, folder: string): string {
    const scalars = this.manifest.columns.filter(({ type }) => !itemType(type));
    const column =
      scalars.find(({ name }) => name === wanted) ??
      this.kept.find(({ source }) => sameName(source, wanted)) ??
      scalars.find(({ name }) => sameName(name, wanted));
    if (column) return column.name;
    const own = scalars
      .map(({ name }) => name)
      .filter((name) => !STANDARD_COLUMNS.some((each) => each.name === name));
    throw badOptions(
      `\`by\`: ${folder} has no column ${describe(wanted)}; it kept [${own.map(describe).join(', ')}]. ` +
        'Keep other columns with `coppice rollout --keep` or `coppice score --keep`',
    );
  }
}
