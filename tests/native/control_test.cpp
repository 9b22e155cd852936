#include "control/control.h"

#include <doctest.h>

#include <numeric>
#include <vector>

#include "kernels/cpu/instruction_set.h"

namespace coppice::test {
namespace {

// Every observation of 60 steps, in arrays of the exact size, so that a sanitizer sees a tail that overruns.
std::vector<float> control_trace(const control::Task& task, bool is_discrete, int count, int threads) {
  const auto envs = static_cast<size_t>(count);
  std::vector<uint64_t> seeds(envs), draws(envs);
  std::iota(seeds.begin(), seeds.end(), 7);
  std::vector<int32_t> choices(envs), steps(envs);
  std::vector<float> forces(envs), rewards(envs);
  std::vector<float> observations(envs * task.observation_size), finals(observations.size());
  std::vector<double> states(envs * task.state_size);
  std::vector<uint8_t> ended(envs), terminated(envs), truncated(envs);
  const control::Batch batch{
      .count = count,
      .max_steps = 25,
      .autoreset = control::Autoreset::kSameStep,
      .seeds = seeds.data(),
      .actions = is_discrete ? static_cast<const void*>(choices.data()) : forces.data(),
      .states = states.data(),
      .draws = draws.data(),
      .steps = steps.data(),
      .ended = ended.data(),
      .observations = observations.data(),
      .final_observations = finals.data(),
      .rewards = rewards.data(),
      .terminated = terminated.data(),
      .truncated = truncated.data()};

  std::vector<float> trace;
  control::run(task, batch, control::Order::kReseed, 0, count, threads);
  for (int step = 0; step < 60; ++step) {
    for (int env = 0; env < count; ++env) {
      choices[env] = (env + step / 3) % 2;
      forces[env] = static_cast<float>(choices[env]) - 0.4f;
    }
    control::run(task, batch, control::Order::kStep, 0, count, threads);
    trace.insert(trace.end(), observations.begin(), observations.begin() + 3L * task.observation_size);
  }
  return trace;
}

TEST_CASE("a control environment's bits depend on neither the instruction set nor its neighbours") {
  const std::pair<const char*, bool> tasks[] = {{"CartPole-v1", true},
                                                {"Acrobot-v1", true},
                                                {"MountainCar-v0", true},
                                                {"MountainCarContinuous-v0", false},
                                                {"Pendulum-v1", false}};
  for (const auto& [name, is_discrete] : tasks) {
    const std::vector<float> expected =
        control_trace(control::find_task(name, "portable"), is_discrete, 3, 1);
    CHECK(expected.front() != expected[expected.size() / 2]);
    for (const cpu::InstructionSet& set : cpu::available_instruction_sets()) {
      CHECK(control_trace(control::find_task(name, set.name), is_discrete, 37, 2) == expected);
    }
  }
}

}  // namespace
}  // namespace coppice::test
