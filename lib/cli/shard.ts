// The value of --shard, given outright or taken from the scheduler that started the process.
import { InvalidArgumentError } from 'commander';

type Variables = Readonly<Record<string, string | undefined>>;

/** For `auto` and `auto/N`: gives "I/N". */
export function scheduledShard(count: string | undefined, variables: Variables): string {
  const read = (name: string) => (/^\d+$/.test(variables[name] ?? '') ? Number(variables[name]) : undefined);
  const refusal = (problem: string) => new InvalidArgumentError(`${problem}.`);
  const [arrayId, stepTasks, podIndex] = [
    'SLURM_ARRAY_TASK_ID',
    'SLURM_STEP_NUM_TASKS',
    'JOB_COMPLETION_INDEX',
  ].map(read);

  if (arrayId !== undefined) {
    if ((stepTasks ?? 1) > 1)
      throw refusal('Expected I/N, since this is both a Slurm array and an srun of several tasks');
    const [size = 0, min = 0, max = 0] = ['COUNT', 'MIN', 'MAX'].map((name) =>
      read(`SLURM_ARRAY_TASK_${name}`),
    );
    if (count === undefined && max - min + 1 !== size)
      throw refusal('Expected auto/N, since the Slurm array has gaps');
    // By the remainder, so that an array may start at 1, and a task that is submitted again keeps its shard.
    return `${arrayId % Number(count ?? size)}/${count ?? size}`;
  }
  if (stepTasks !== undefined) return `${read('SLURM_PROCID')}/${count ?? stepTasks}`;
  if (podIndex === undefined) {
    throw refusal(
      'Expected to run in a Slurm array, under srun or in an indexed Kubernetes Job; elsewhere give I/N',
    );
  }
  if (count === undefined)
    throw refusal("Expected auto/N, since Kubernetes does not tell a pod its Job's completions");
  return `${podIndex}/${count}`;
}
