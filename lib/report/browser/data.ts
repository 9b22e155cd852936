// What the page embeds for its script.

export interface BrowserData {
  /** The names of the one or two runs. */
  runs: string[];
  passingReward: number;
  tasks: Task[];
}

export interface Task {
  id: string;
  /** By run. Null where the page does not hold that run's rows of the task. */
  sides: (Side | null)[];
}

export interface Side {
  prompt: Message[];
  /** As the model saw it, chat template included. */
  fullPrompt: string | null;
  answer: string | null;
  /** In the run. There may be fewer here. */
  sampleCount: number;
  samples: Sample[];
}

export interface Message {
  role: string;
  text: string;
}

export interface Sample {
  sample: number;
  parent: number | null;
  forkAt: number | null;
  /** In tokens. */
  length: number | null;
  reward: number | null;
  rewardParts: [name: string, value: number | null][];
  advantage: number | null;
  finishReason: string | null;
  error: string | null;
  answer: string | null;
  /** Its value in the column of --by. */
  slice: string | null;
  text: string;
  turns: Turn[];
  tokens: Tokens | null;
}

export interface Turn {
  start: number;
  end: number;
  replyEnd: number;
  text: string;
  reply: Message[];
  reward: number | null;
}

/** Lists that align with each other. A piece is empty when its token ends inside a character. */
export interface Tokens {
  ids: number[];
  pieces: string[];
  sampled: number[];
  entropy: number[] | null;
  logprob: number[] | null;
  refLogprob: number[] | null;
  advantage: number[] | null;
}
