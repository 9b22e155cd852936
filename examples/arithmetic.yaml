# GRPO on sums, with a dozen tokens to answer in. `npm run train` feeds it generated tasks.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
objective: grpo
n: 8
max-tokens: 12
batch-size: 12
steps: 16
learning-rate: 3e-4
holdout: 128
eval-every: 4
