#include "control/control.h"

#include <string>

#include "core/error.h"
#include "core/thread_pool.h"
#include "kernels/cpu/instruction_set.h"

namespace coppice {

// clang-format off
namespace avx512 { extern const control::TaskTable kControlTasks; }
namespace avx2 { extern const control::TaskTable kControlTasks; }
namespace neon { extern const control::TaskTable kControlTasks; }
namespace portable { extern const control::TaskTable kControlTasks; }
// clang-format on

namespace control {
namespace {

const TaskTable& table_of([[maybe_unused]] std::string_view instruction_set) {
#if defined(__x86_64__)
  if (instruction_set == "avx512") return avx512::kControlTasks;
  if (instruction_set == "avx2") return avx2::kControlTasks;
#elif defined(__aarch64__)
  if (instruction_set == "neon") return neon::kControlTasks;
#endif
  return portable::kControlTasks;
}

}  // namespace

const Task& find_task(std::string_view name, std::string_view instruction_set) {
  for (const Task& task : table_of(cpu::find_instruction_set(instruction_set).base).tasks) {
    if (name == task.name) return task;
  }
  throw Error("INVALID_ENVIRONMENT", "no native environment is named '" + std::string(name) + "'");
}

void run(const Task& task, const Batch& batch, Order order, int first, int end, int threads) {
  // Fewer are done before another thread could wake.
  constexpr int kEnvsPerBlock = 2048;
  if (end - first <= kEnvsPerBlock) return task.run(batch, order, first, end);
  parallel_for(ceil_div(end - first, kEnvsPerBlock), threads, [&](int block) {
    const int start = first + block * kEnvsPerBlock;
    task.run(batch, order, start, start + lesser(kEnvsPerBlock, end - start));
  });
}

}  // namespace control
}  // namespace coppice
