// What a task's dynamics are written against. Each is a struct with:
//   Action                      int32_t or float
//   kStart                      a Range for each dimension of the state, which first states are drawn from
//   kObservationSize
//   step(state, action)         changes the state, and returns an Outcome
//   observe(state, observation)
#pragma once

#include "control/doubles.h"

namespace coppice::COPPICE_ISA::classic {

struct Range {
  double low;
  double high;
};

struct Outcome {
  Doubles reward;
  Flags terminated;
};

template <class Dynamics>
constexpr int kStateSize = sizeof(Dynamics::kStart) / sizeof(Range);

}  // namespace coppice::COPPICE_ISA::classic
