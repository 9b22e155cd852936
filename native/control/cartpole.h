#pragma once

#include "control/dynamics.h"

namespace coppice::COPPICE_ISA::classic {

// A pole hinged on a cart (Barto, Sutton and Anderson, 1983), by Euler's method.
// State: the cart's position and velocity, then the pole's angle and its rate.
struct CartPole {
  using Action = int32_t;
  static constexpr Range kStart[] = {{-0.05, 0.05}, {-0.05, 0.05}, {-0.05, 0.05}, {-0.05, 0.05}};
  static constexpr int kObservationSize = 4;

  static COPPICE_INLINE Outcome step(Doubles (&state)[4], Doubles action) {
    constexpr double kGravity = 9.8;
    constexpr double kForce = 10;
    constexpr double kTotalMass = 1.1;
    constexpr double kPoleShare = 0.1 / kTotalMass;
    constexpr double kHalfLength = 0.5;
    constexpr double kSeconds = 0.02;
    constexpr double kMaxPosition = 2.4;
    constexpr double kMaxAngle = 12 * 2 * kPi / 360;

    auto& [position, velocity, angle, rate] = state;
    const auto [sin, cos] = sin_cos(angle);
    const Doubles push =
        (2 * action - 1) * (kForce / kTotalMass) + kPoleShare * kHalfLength * rate * rate * sin;
    const Doubles angular_acceleration =
        (kGravity * sin - cos * push) / (kHalfLength * 4 / 3 - kHalfLength * kPoleShare * cos * cos);
    const Doubles acceleration = push - kPoleShare * kHalfLength * cos * angular_acceleration;
    position += kSeconds * velocity;
    velocity += kSeconds * acceleration;
    angle += kSeconds * rate;
    rate += kSeconds * angular_acceleration;
    return {all(1), (position < -kMaxPosition) | (position > kMaxPosition) | (angle < -kMaxAngle) |
                        (angle > kMaxAngle)};
  }

  static COPPICE_INLINE void observe(const Doubles (&state)[4], Doubles (&observation)[4]) {
    COPPICE_UNROLL for (int i = 0; i < 4; ++i) observation[i] = state[i];
  }
};

}  // namespace coppice::COPPICE_ISA::classic
