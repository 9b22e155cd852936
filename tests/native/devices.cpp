#include "devices.h"

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"

namespace coppice::test {
namespace {

Device cpu_device(cpu::InstructionSet set, int threads) {
  return {set.name, [=] { return cpu::make_backend(set, threads); }};
}

}  // namespace

Device best_cpu(int threads) { return cpu_device(cpu::find_instruction_set(""), threads); }

std::vector<Device> cuda_devices() {
  const cuda::Gpu gpu = cuda::find_gpu();
  if (!gpu.usable) return {};
  return {{gpu.description, [] { return cuda::make_backend(); }},
          {gpu.description + ", tensor cores",
           [] { return cuda::make_backend({.tensor_cores = true, .attention_bytes = 20'000}); }, true}};
}

std::vector<Device> all_devices() {
  std::vector<Device> devices;
  for (const cpu::InstructionSet& set : cpu::available_instruction_sets())
    devices.push_back(cpu_device(set, 3));
  for (const Device& device : cuda_devices()) devices.push_back(device);
  return devices;
}

}  // namespace coppice::test
