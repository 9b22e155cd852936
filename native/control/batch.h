// A batch of classic control environments. All its state is in arrays that the caller owns.
#pragma once

#include <cstdint>

namespace coppice::control {

// The values of these two are shared with lib/vector/.
enum class Autoreset : uint8_t { kNextStep, kSameStep, kDisabled };
enum class Order : uint8_t {
  kStep,
  kReset,
  kReseed,  // A reset that starts the seed's series again.
  kAdopt,   // A reset to the state that is already in `states`.
};

struct Batch {
  int count;
  int max_steps;
  Autoreset autoreset;
  const uint64_t* seeds;      // [env]
  const void* actions;        // [env], int32 or float
  double* states;             // [dimension, env]
  uint64_t* draws;            // [env], first states drawn from its seed so far
  int32_t* steps;             // [env], in this episode
  uint8_t* ended;             // [env], 1 from an episode's last step until its reset
  float* observations;        // [env, dimension]
  float* final_observations;  // [env, dimension], written where an episode ends
  float* rewards;             // [env]
  uint8_t* terminated;        // [env]
  uint8_t* truncated;         // [env]
};

struct Task {
  const char* name;
  int state_size;
  int observation_size;
  // Gives the order to environments first ... end - 1.
  void (*run)(const Batch& batch, Order order, int first, int end);
};

struct TaskTable {
  Task tasks[5];
};

}  // namespace coppice::control
