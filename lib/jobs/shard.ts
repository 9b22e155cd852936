// A job's share of the input, given outright or taken from the scheduler that started the process.
import * as s from '../core/schema.js';

type Variables = Readonly<Record<string, string | undefined>>;

export const shardSchema = s.annotated(
  s.pipe(
    s.options({ index: s.integer(0), count: s.count }),
    s.check(({ index, count }) => index < count, 'an index below the count'),
  ),
  { argument: 'i/n', fromText: parseShard },
);

function parseShard(text: string): { index: number; count: number } {
  const auto = /^auto(?:\/(\d+))?$/.exec(text);
  const given = auto ? scheduledShard(auto[1], process.env) : text;
  const [index, count] = (/^(\d{1,5})\/(\d{1,5})$/.exec(given) ?? []).slice(1).map(Number);
  if (index < count) return { index, count };
  const outcome = auto ? `, but the scheduler makes it ${given}` : '';
  throw new Error(`Expected I/N with I from 0 to N-1, such as 0/4${outcome}`);
}

/** For `auto` and `auto/N`: gives "I/N". */
export function scheduledShard(count: string | undefined, variables: Variables): string {
  const read = (name: string) => (/^\d+$/.test(variables[name] ?? '') ? Number(variables[name]) : undefined);
  const [arrayId, stepTasks] = [read('SLURM_ARRAY_TASK_ID'), read('SLURM_STEP_NUM_TASKS')];
  const podIndex = read('JOB_COMPLETION_INDEX');

  if (arrayId !== undefined) {
    if ((stepTasks ?? 1) > 1)
      throw new Error('Expected I/N, since this is both a Slurm array and an srun of several tasks');
    const [size = 0, min = 0, max = 0] = ['COUNT', 'MIN', 'MAX'].map((name) =>
      read(`SLURM_ARRAY_TASK_${name}`),
    );
    if (count === undefined && max - min + 1 !== size)
      throw new Error('Expected auto/N, since the Slurm array has gaps');
    // By the remainder, so that an array may start at 1, and a task that is submitted again keeps its shard.
    return `${arrayId % Number(count ?? size)}/${count ?? size}`;
  }
  if (stepTasks !== undefined) return `${read('SLURM_PROCID')}/${count ?? stepTasks}`;
  if (podIndex === undefined)
    throw new Error(
      'Expected to run in a Slurm array, under srun or in an indexed Kubernetes Job; elsewhere give I/N',
    );
  if (count === undefined)
    throw new Error("Expected auto/N, since Kubernetes does not tell a pod its Job's completions");
  return `${podIndex}/${count}`;
}
