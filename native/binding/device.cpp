#include "binding/exports.h"
#include "binding/values.h"
#include "core/machine.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"

namespace coppice::binding {
namespace {

const Processors& processors() {
  static const Processors usable = usable_processors();
  return usable;
}

Napi::Value cpu_info(const Napi::Object& arguments) {
  const Napi::Env env = arguments.Env();
  Napi::Array available = Napi::Array::New(env);
  for (const cpu::InstructionSet& set : cpu::available_instruction_sets()) {
    available.Set(available.Length(), set.name);
  }
  Napi::Object info = Napi::Object::New(env);
  info.Set("instructionSet", instruction_set_for(arguments).name);
  info.Set("baseSet", instruction_set_for(arguments).base);
  info.Set("available", available);
  info.Set("threads", processors().cores);
  info.Set("logicalCpus", processors().logical);
  return info;
}

Napi::Value gpu_info(const Napi::Object& arguments) {
  const cuda::Gpu gpu = cuda::find_gpu();
  Napi::Object info = Napi::Object::New(arguments.Env());
  info.Set("usable", gpu.usable);
  info.Set("description", gpu.description);
  return info;
}

}  // namespace

cpu::InstructionSet instruction_set_for(const Napi::Object& arguments) {
  return cpu::find_instruction_set(string_at(arguments, "instructionSet"));
}

const cpu::KernelTable& kernels_for(const Napi::Object& arguments) {
  return *instruction_set_for(arguments).kernels;
}

int threads_for(const Napi::Object& arguments) {
  const int threads = int_at(arguments, "threads");
  return threads > 0 ? threads : processors().cores;
}

std::unique_ptr<Backend> backend_for(const Napi::Object& arguments) {
  return cpu::make_backend(instruction_set_for(arguments), threads_for(arguments));
}

BackendMaker backend_maker_for(const Napi::Object& arguments) {
  if (string_at(arguments, "device") == "cuda") {
    return [options = cuda::Options{.tensor_cores = bool_at(arguments, "tensorCores")}] {
      return cuda::make_backend(options);
    };
  }
  return [set = instruction_set_for(arguments), threads = threads_for(arguments)] {
    return cpu::make_backend(set, threads);
  };
}

void export_device(Napi::Object exports) {
  export_function(exports, "cpuInfo", cpu_info);
  export_function(exports, "gpuInfo", gpu_info);
}

}  // namespace coppice::binding
