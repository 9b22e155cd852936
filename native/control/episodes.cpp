// Steps, time limits and resets around each task's dynamics. Compiled once for each instruction set.
#include "control/acrobot.h"
#include "control/batch.h"
#include "control/cartpole.h"
#include "control/mountain_car.h"
#include "control/pendulum.h"
#include "core/philox.h"

namespace coppice::COPPICE_ISA {
namespace classic {

using control::Autoreset;
using control::Batch;
using control::Order;

// The lanes from `Count` on hold 0.
template <int Count, class T>
COPPICE_INLINE Doubles load_lanes(const T* data) {
  Doubles lanes = {};
  COPPICE_UNROLL for (int lane = 0; lane < Count; ++lane) lanes[lane] = data[lane];
  return lanes;
}

template <class Dynamics>
class Episodes {
 public:
  static constexpr control::Task task(const char* name) { return {name, kStates, kObservations, run}; }

 private:
  static constexpr int kStates = kStateSize<Dynamics>;
  static constexpr int kObservations = Dynamics::kObservationSize;

  static void run(const Batch& shared, Order order, int first, int end) {
    const Batch batch = shared;  // Or every store of a byte would make the compiler load the pointers again.
    if (order == Order::kStep) {
      int env = first;
      for (; env + kWidth <= end; env += kWidth) move<kWidth>(batch, env);
      for (; env < end; ++env) move<1>(batch, env);
      for (env = first; env < end; ++env) settle(batch, env);
      return;
    }
    for (int env = first; env < end; ++env) {
      if (order == Order::kReseed) batch.draws[env] = 0;
      if (order != Order::kAdopt) draw_state(batch, env);
      begin(batch, env);
      clear_outcome(batch, env);
    }
  }

  static COPPICE_INLINE double* state_at(const Batch& batch, int dimension, int env) {
    return batch.states + static_cast<size_t>(dimension) * batch.count + env;
  }

  template <int Count>
  static COPPICE_INLINE void observe(const Batch& batch, int env, const Doubles (&state)[kStates]) {
    Doubles observation[kObservations];
    Dynamics::observe(state, observation);
    float* const out = batch.observations + static_cast<size_t>(env) * kObservations;
    COPPICE_UNROLL for (int lane = 0; lane < Count; ++lane) {
      COPPICE_UNROLL for (int i = 0; i < kObservations; ++i) {
        out[lane * kObservations + i] = static_cast<float>(observation[i][lane]);
      }
    }
  }

  // Applies the dynamics to `Count` environments, also to those that have ended: `settle` resets them.
  template <int Count>
  static COPPICE_INLINE void move(const Batch& batch, int env) {
    Doubles state[kStates];
    COPPICE_UNROLL for (int i = 0; i < kStates; ++i) state[i] = load_lanes<Count>(state_at(batch, i, env));
    const auto* const actions = static_cast<const typename Dynamics::Action*>(batch.actions);
    const Outcome outcome = Dynamics::step(state, load_lanes<Count>(actions + env));
    COPPICE_UNROLL for (int i = 0; i < kStates; ++i) {
      const Doubles lanes = state[i];
      std::memcpy(state_at(batch, i, env), &lanes, Count * sizeof(double));
    }
    observe<Count>(batch, env, state);
    COPPICE_UNROLL for (int lane = 0; lane < Count; ++lane) {
      batch.rewards[env + lane] = static_cast<float>(outcome.reward[lane]);
    }
    COPPICE_UNROLL for (int lane = 0; lane < Count; ++lane) {
      batch.terminated[env + lane] = outcome.terminated[lane] & 1;
    }
  }

  // Counts the step that `move` took, and ends or restarts the episode.
  static COPPICE_INLINE void settle(const Batch& batch, int env) {
    const uint8_t truncated = batch.steps[env] >= batch.max_steps - 1;
    batch.truncated[env] = truncated;
    if ((batch.ended[env] | batch.terminated[env] | truncated) == 0) [[likely]] {
      ++batch.steps[env];
      return;
    }
    if (batch.ended[env]) {
      clear_outcome(batch, env);
    } else {
      const size_t row = static_cast<size_t>(env) * kObservations;
      std::memcpy(batch.final_observations + row, batch.observations + row, kObservations * sizeof(float));
      batch.ended[env] = 1;
      if (batch.autoreset != Autoreset::kSameStep) return;
    }
    draw_state(batch, env);
    begin(batch, env);
  }

  static COPPICE_INLINE void draw_state(const Batch& batch, int env) {
    static_assert(kStates <= 4, "one Philox block has four words");
    const uint64_t draw = batch.draws[env]++;
    // The last word keeps this series apart from those of the samplers, which may be given the same seed.
    const PhiloxBlock block =
        philox({{static_cast<uint32_t>(draw), static_cast<uint32_t>(draw >> 32), 0, ~0U}}, batch.seeds[env]);
    COPPICE_UNROLL for (int i = 0; i < kStates; ++i) {
      const Range range = Dynamics::kStart[i];
      *state_at(batch, i, env) = range.low + (range.high - range.low) * ((block.words[i] + 0.5) * 0x1p-32);
    }
  }

  static COPPICE_INLINE void begin(const Batch& batch, int env) {
    Doubles state[kStates];
    COPPICE_UNROLL for (int i = 0; i < kStates; ++i) state[i] = load_lanes<1>(state_at(batch, i, env));
    observe<1>(batch, env, state);
    batch.steps[env] = 0;
    batch.ended[env] = 0;
  }

  static COPPICE_INLINE void clear_outcome(const Batch& batch, int env) {
    batch.rewards[env] = 0;
    batch.terminated[env] = 0;
    batch.truncated[env] = 0;
  }
};

}  // namespace classic

extern const control::TaskTable kControlTasks = {{
    classic::Episodes<classic::Acrobot>::task("Acrobot-v1"),
    classic::Episodes<classic::CartPole>::task("CartPole-v1"),
    classic::Episodes<classic::MountainCar>::task("MountainCar-v0"),
    classic::Episodes<classic::MountainCarContinuous>::task("MountainCarContinuous-v0"),
    classic::Episodes<classic::Pendulum>::task("Pendulum-v1"),
}};

}  // namespace coppice::COPPICE_ISA
