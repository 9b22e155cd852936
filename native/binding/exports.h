// What lib/core/addon.ts declares, by the file that provides it.
#pragma once

#include <napi.h>

#include <functional>
#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/instruction_set.h"

namespace coppice::binding {

void export_device(Napi::Object exports);
void export_sampling(Napi::Object exports);
void export_gaussian(Napi::Object exports);
void export_losses(Napi::Object exports);
void export_model(Napi::Object exports);
void export_engine(Napi::Object exports);
void export_learner(Napi::Object exports);
void export_lock(Napi::Object exports);
void export_control(Napi::Object exports);
void export_bench(Napi::Object exports);
void export_ceilings(Napi::Object exports);
void export_task_trace(Napi::Object exports);

// From { instructionSet, threads }, where '' and 0 mean the machine's best.
cpu::InstructionSet instruction_set_for(const Napi::Object& arguments);
const cpu::KernelTable& kernels_for(const Napi::Object& arguments);
int threads_for(const Napi::Object& arguments);
std::unique_ptr<Backend> backend_for(const Napi::Object& arguments);  // on the CPU

// From those and { device, tensorCores }. Starting a GPU takes a while, so that is left to another thread.
using BackendMaker = std::function<std::unique_ptr<Backend>()>;
BackendMaker backend_maker_for(const Napi::Object& arguments);

}  // namespace coppice::binding
