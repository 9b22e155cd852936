// Loading modules is most of a start, so only the command that is named loads its own.
import type { Command } from 'commander';

interface Entry {
  about: string;
  load(): Promise<(program: Command) => unknown>;
}

/** In the order of the help. */
const COMMANDS: Readonly<Record<string, Entry>> = {
  rollout: {
    about: 'sample groups of completions for a file of prompts, score them, and write a run folder',
    load: async () => (await import('./rollout.js')).addRolloutCommand,
  },
  score: {
    about: 'give logged completions, conversations or a run their rewards, logprobs and advantages',
    load: async () => (await import('./score.js')).addScoreCommand,
  },
  train: {
    about: 'train a LoRA adapter: online on prompts with rewards, or offline on a log or a run',
    load: async () => (await import('./train.js')).addTrainCommand,
  },
  merge: {
    about: 'merge a LoRA adapter into its model, as a Hugging Face checkpoint',
    load: async () => (await import('./merge.js')).addMergeCommand,
  },
  export: {
    about: 'turn run folders into training data for TRL or verl',
    load: async () => (await import('./export.js')).addExportCommand,
  },
  report: {
    about: 'sum up a run or compare two, in the terminal or as one HTML page',
    load: async () => (await import('./report.js')).addReportCommand,
  },
  evaluate: {
    about: "estimate a policy's value from the log of another",
    load: async () => (await import('./offline.js')).addEvaluateCommand,
  },
  returns: {
    about: 'add returns, advantages and trajectory weights to a log',
    load: async () => (await import('./offline.js')).addReturnsCommand,
  },
  worker: {
    about: 'compute for the jobs on a queue, one after another',
    load: async () => (await import('./worker.js')).addWorkerCommand,
  },
  serve: {
    about: "serve a model over HTTP, with OpenAI's, vLLM's and SGLang's routes",
    load: async () => (await import('./serve.js')).addServeCommand,
  },
  tasks: {
    about: 'generate tasks, as JSON Lines on standard output',
    load: async () => (await import('./tasks.js')).addTasksCommand,
  },
  objective: {
    about: 'print an objective, compiled for the C library and for Python',
    load: async () => (await import('./objective.js')).addObjectiveCommand,
  },
  bench: {
    about: "verify and time the kernels and whole workloads, against this machine's ceilings",
    load: async () => (await import('./bench.js')).addBenchCommand,
  },
  doctor: {
    about: 'check the installation, and show what this machine offers',
    load: async () => (await import('./doctor.js')).addDoctorCommand,
  },
};

/** All but the command that `args` name are only entries in the help. */
export async function addCommands(program: Command, args: readonly string[]): Promise<void> {
  const named = args.find((arg) => Object.hasOwn(COMMANDS, arg));
  for (const [name, { about, load }] of Object.entries(COMMANDS)) {
    if (name === named) (await load())(program);
    else program.command(name);
    program.commands.at(-1)?.description(about);
  }
}
