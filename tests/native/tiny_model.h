#pragma once

#include <memory>

#include "data.h"
#include "engine/step_loop.h"

namespace coppice::test {

constexpr int kTinyVocabulary = 19;

// A two-layer decoder, and random tensors for it.
ModelSpec tiny_spec();
WeightSources tiny_weights(uint64_t seed);
WeightSources tiny_adapter(uint64_t seed);

// With the same weights on every call, and a cache of `blocks` blocks.
std::unique_ptr<StepLoop> tiny_loop(std::unique_ptr<Backend> backend, int blocks,
                                    SchedulerLimits limits = {});

std::unique_ptr<Request> generation(uint64_t id, std::vector<int> prompt, int samples, int max_tokens);

// Steps until the request, the only one in the loop, has finished.
std::unique_ptr<Request> run_alone(StepLoop& loop, std::unique_ptr<Request> request);

}  // namespace coppice::test
