#include "kernels/cuda/kernels.h"
#include "kernels/cuda/reduce.h"
#include "kernels/loss/sequence_pass.h"

namespace coppice::cuda {
namespace {

constexpr int kSequenceThreads = 128;

struct BlockTeam {
  __device__ static int rank() { return thread_index(); }
  __device__ static int size() { return kSequenceThreads; }
  __device__ static double sum(double value) { return shared_memory<BlockReducer>()->sum(value); }
};

// A block takes a sequence. Told that one block at a time will do, the compiler spills no registers.
__global__ void __launch_bounds__(kSequenceThreads, 1)
    policy_loss_kernel(loss::Program program, loss::ProgramOutput out) {
  loss::SequencePass(program, out, static_cast<int>(blockIdx.x), BlockTeam()).run();
}

}  // namespace

loss::Program put_program(Arena& arena, const loss::Program& program) {
  std::vector<loss::ColumnView> columns(program.columns.begin(), program.columns.end());
  for (loss::ColumnView& column : columns) column.values = arena.put(column.values);
  return {arena.put(program.token_terms),
          arena.put(program.regularizers),
          arena.put(program.anchors),
          arena.put(columns),
          arena.put(program.starts),
          program.logprobs,
          program.entropy,
          program.divergence};
}

void policy_loss(Arena& arena, loss::Loss& loss, std::span<const loss::RowValues> live) {
  loss.evaluate(live, [&](const loss::Program& program, const loss::ProgramOutput& out) {
    const loss::ProgramOutput device_out{arena.take<loss::RowGradients>(out.gradients.size()),
                                         arena.take<loss::TokenTally>(out.tallies.size()),
                                         arena.take<double>(out.gap_sums.size())};
    launch(arena.stream(),
           {"policy_loss", dim3(program.sequence_count()), kSequenceThreads, sizeof(BlockReducer)},
           policy_loss_kernel, put_program(arena, program), device_out);
    arena.queue().download_all(device_out.gradients.data(), out.gradients);
    arena.queue().download_all(device_out.tallies.data(), out.tallies);
    arena.queue().download_all(device_out.gap_sums.data(), out.gap_sums);
  });
}

}  // namespace coppice::cuda
