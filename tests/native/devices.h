#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace coppice::test {

struct Device {
  std::string name;
  std::function<std::unique_ptr<Backend>()> make;
  bool tensor_cores = false;
};

Device best_cpu(int threads);
// The GPU as users get it, then with tensor cores and with attention in turns. None without a GPU.
std::vector<Device> cuda_devices();
// Every instruction set, and those.
std::vector<Device> all_devices();

}  // namespace coppice::test
