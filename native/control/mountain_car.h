#pragma once

#include "control/dynamics.h"

namespace coppice::COPPICE_ISA::classic {

// A car too weak to climb straight out of its valley (Moore, 1990). State: position and velocity.
struct Valley {
  static constexpr Range kStart[] = {{-0.6, -0.4}, {0, 0}};
  static constexpr int kObservationSize = 2;

  // Returns where the car has reached the goal.
  static COPPICE_INLINE Flags drive(Doubles (&state)[2], Doubles thrust, double goal) {
    constexpr double kGravity = 0.0025;
    constexpr double kMaxSpeed = 0.07;
    constexpr Range kTrack = {-1.2, 0.6};

    auto& [position, velocity] = state;
    velocity = clip(velocity + (thrust - kGravity * sin_cos(3 * position).cos), -kMaxSpeed, kMaxSpeed);
    position = clip(position + velocity, kTrack.low, kTrack.high);
    const Flags hits_wall = (position == kTrack.low) & (velocity < 0);
    velocity = hits_wall ? all(0) : velocity;
    return (position >= goal) & (velocity >= 0);
  }

  static COPPICE_INLINE void observe(const Doubles (&state)[2], Doubles (&observation)[2]) {
    observation[0] = state[0];
    observation[1] = state[1];
  }
};

struct MountainCar : Valley {
  using Action = int32_t;

  static COPPICE_INLINE Outcome step(Doubles (&state)[2], Doubles action) {
    return {all(-1), drive(state, (action - 1) * 0.001, 0.5)};
  }
};

struct MountainCarContinuous : Valley {
  using Action = float;

  static COPPICE_INLINE Outcome step(Doubles (&state)[2], Doubles action) {
    const Flags arrived = drive(state, clip(action, -1, 1) * 0.0015, 0.45);
    // The cost is that of the action before clipping.
    return {(arrived ? all(100) : all(0)) - 0.1 * action * action, arrived};
  }
};

}  // namespace coppice::COPPICE_ISA::classic
