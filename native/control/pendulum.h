#pragma once

#include "control/dynamics.h"

namespace coppice::COPPICE_ISA::classic {

// A rod of unit mass and length, to be swung up. State: its angle from upright, and that angle's rate.
struct Pendulum {
  using Action = float;
  static constexpr Range kStart[] = {{-kPi, kPi}, {-1, 1}};
  static constexpr int kObservationSize = 3;

  static COPPICE_INLINE Outcome step(Doubles (&state)[2], Doubles action) {
    constexpr double kGravity = 10;
    constexpr double kMaxTorque = 2;
    constexpr double kMaxRate = 8;
    constexpr double kSeconds = 0.05;

    auto& [angle, rate] = state;
    const Doubles torque = clip(action, -kMaxTorque, kMaxTorque);
    const Doubles tilt = wrap_angle(angle);
    const Doubles cost = tilt * tilt + 0.1 * rate * rate + 0.001 * torque * torque;
    rate = clip(rate + (1.5 * kGravity * sin_cos(angle).sin + 3 * torque) * kSeconds, -kMaxRate, kMaxRate);
    angle += rate * kSeconds;
    return {-cost, Flags{}};
  }

  static COPPICE_INLINE void observe(const Doubles (&state)[2], Doubles (&observation)[3]) {
    const auto [sin, cos] = sin_cos(state[0]);
    observation[0] = cos;
    observation[1] = sin;
    observation[2] = state[1];
  }
};

}  // namespace coppice::COPPICE_ISA::classic
