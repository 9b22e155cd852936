#pragma once

#include <memory>

#include "data.h"
#include "engine/step_loop.h"

namespace coppice::test {

constexpr int kTinyVocabulary = 19;

// A two-layer decoder, and random tensors for it. The first layer is like Gemma 3's, and the second like
// Llama's.
ModelSpec tiny_spec(int window = 21);
WeightSources tiny_weights(uint64_t seed);
WeightSources tiny_adapter(uint64_t seed);

// With the same weights on every call, and a cache of `blocks` blocks.
std::unique_ptr<StepLoop> tiny_loop(std::unique_ptr<Backend> backend, int blocks, SchedulerLimits limits = {},
                                    const ModelSpec& spec = tiny_spec());

GenerateRequest generation(std::vector<int> prompt, int samples, int max_tokens);
ScoreRequest scoring(std::vector<int> prompt, std::vector<std::vector<int>> completions);

// Those of a final event, or none if it is Done. Throws its error.
std::vector<Completion> completions_in(const Event& event);
// Steps until the request, the only one in the loop, has finished.
std::vector<Completion> run_alone(StepLoop& loop, Request request);

}  // namespace coppice::test
