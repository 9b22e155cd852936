#pragma once

#include "control/dynamics.h"

namespace coppice::COPPICE_ISA::classic {

// Two hanging links with a motor at the elbow (Sutton and Barto, 1998), by one Runge-Kutta step. Each link
// has unit mass, length and moment of inertia. State: the shoulder's and the elbow's angles, then their
// rates.
struct Acrobot {
  using Action = int32_t;
  static constexpr Range kStart[] = {{-0.1, 0.1}, {-0.1, 0.1}, {-0.1, 0.1}, {-0.1, 0.1}};
  static constexpr int kObservationSize = 6;

  static COPPICE_INLINE void differentiate(const Doubles (&state)[4], Doubles torque, Doubles (&slope)[4]) {
    constexpr double kGravity = 9.8;
    constexpr double kElbowInertia = 1.25;

    const auto& [shoulder_angle, elbow_angle, shoulder_rate, elbow_rate] = state;
    const SinCos shoulder = sin_cos(shoulder_angle);
    const SinCos elbow = sin_cos(elbow_angle);
    // The mass matrix is [shoulder_inertia, coupling; coupling, kElbowInertia].
    const Doubles shoulder_inertia = 3.5 + elbow.cos;
    const Doubles coupling = kElbowInertia + 0.5 * elbow.cos;
    const Doubles outer_weight = 0.5 * kGravity * (shoulder.sin * elbow.cos + shoulder.cos * elbow.sin);
    const Doubles at_shoulder = (0.5 * elbow_rate + shoulder_rate) * elbow_rate * elbow.sin -
                                1.5 * kGravity * shoulder.sin - outer_weight;
    const Doubles at_elbow = torque - 0.5 * shoulder_rate * shoulder_rate * elbow.sin - outer_weight;
    const Doubles inverse_determinant = 1 / (shoulder_inertia * kElbowInertia - coupling * coupling);
    slope[0] = shoulder_rate;
    slope[1] = elbow_rate;
    slope[2] = (kElbowInertia * at_shoulder - coupling * at_elbow) * inverse_determinant;
    slope[3] = (shoulder_inertia * at_elbow - coupling * at_shoulder) * inverse_determinant;
  }

  static COPPICE_INLINE Outcome step(Doubles (&state)[4], Doubles action) {
    constexpr double kSeconds = 0.2;
    constexpr double kStageSeconds[] = {0, kSeconds / 2, kSeconds / 2, kSeconds};
    constexpr double kStageWeights[] = {1, 2, 2, 1};

    Doubles slope[4] = {};
    Doubles sum[4] = {};
    for (int stage = 0; stage < 4; ++stage) {
      Doubles probe[4];
      COPPICE_UNROLL for (int i = 0; i < 4; ++i) probe[i] = state[i] + kStageSeconds[stage] * slope[i];
      differentiate(probe, action - 1, slope);
      COPPICE_UNROLL for (int i = 0; i < 4; ++i) sum[i] += kStageWeights[stage] * slope[i];
    }
    COPPICE_UNROLL for (int i = 0; i < 4; ++i) state[i] += kSeconds / 6 * sum[i];
    state[0] = wrap_angle(state[0]);
    state[1] = wrap_angle(state[1]);
    state[2] = clip(state[2], -4 * kPi, 4 * kPi);
    state[3] = clip(state[3], -9 * kPi, 9 * kPi);
    const Flags is_high = -sin_cos(state[0]).cos - sin_cos(state[0] + state[1]).cos > 1;
    return {is_high ? all(0) : all(-1), is_high};
  }

  static COPPICE_INLINE void observe(const Doubles (&state)[4], Doubles (&observation)[6]) {
    COPPICE_UNROLL for (int joint = 0; joint < 2; ++joint) {
      const auto [sin, cos] = sin_cos(state[joint]);
      observation[2 * joint] = cos;
      observation[2 * joint + 1] = sin;
      observation[4 + joint] = state[2 + joint];
    }
  }
};

}  // namespace coppice::COPPICE_ISA::classic
