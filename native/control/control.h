#pragma once

#include <string_view>

#include "control/batch.h"

namespace coppice::control {

// By its name in Gymnasium. Every instruction set gives the same bits; an empty name means the fastest.
const Task& find_task(std::string_view name, std::string_view instruction_set);

// Task::run, on up to `threads` threads.
void run(const Task& task, const Batch& batch, Order order, int first, int end, int threads);

}  // namespace coppice::control
