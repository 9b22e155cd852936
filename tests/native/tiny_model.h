#pragma once

#include <memory>

#include "data.h"
#include "engine/step_loop.h"

namespace coppice::test {

constexpr int kTinyVocabulary = 19;

// A random two-layer decoder, the same on every call, with a cache of `blocks` blocks.
std::unique_ptr<StepLoop> tiny_loop(std::unique_ptr<Backend> backend, int blocks,
                                    SchedulerLimits limits = {});

std::unique_ptr<Request> generation(uint64_t id, std::vector<int> prompt, int samples, int max_tokens);

// Steps until the request, the only one in the loop, has finished.
std::unique_ptr<Request> run_alone(StepLoop& loop, std::unique_ptr<Request> request);

}  // namespace coppice::test
