#pragma once

#include <functional>
#include <string>
#include <vector>

#include "devices.h"

namespace coppice::test {

struct Outputs {
  std::vector<float> by_row;
  std::vector<float> totals;  // over the rows of the call
};

// A fixed problem of independent rows, of which `run` computes some in one call.
struct Comparison {
  std::string name;
  int rows;
  double tolerance;  // on |gpu - cpu| / (1 + |cpu|)
  std::function<Outputs(const Device& device, int first, int count)> run;
  bool uses_options = false;  // whether cuda::Options matter to it
};

// `small` suits the emulator and compute-sanitizer.
std::vector<Comparison> comparisons(bool small);

}  // namespace coppice::test
