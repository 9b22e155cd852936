import { copyOf, editTensors } from '../../model/support.js';

const LABELS = { 0: 'bad', 1: 'fair', 2: 'good' };
export const FIRST_TOKEN = 41;

/** Its labels are rows of the language model's head, so their softmax follows from that model's logprobs. */
export function classifierFolder(): string {
  const folder = copyOf('qwen3', { architectures: ['Qwen3ForSequenceClassification'], id2label: LABELS });
  editTensors(folder, (tensors) => {
    const { dtype, shape, data } = tensors['lm_head.weight'];
    const rows = data.subarray(FIRST_TOKEN * shape[1] * 2, (FIRST_TOKEN + 3) * shape[1] * 2);
    tensors['score.weight'] = { dtype, shape: [3, shape[1]], data: rows };
    delete tensors['lm_head.weight'];
  });
  return folder;
}
