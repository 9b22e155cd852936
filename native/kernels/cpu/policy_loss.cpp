#include "kernels/cpu/policy_loss.h"

#include "core/thread_pool.h"
#include "kernels/loss/sequence_pass.h"

namespace coppice::cpu {
namespace {

struct TeamOfOne {
  static int rank() { return 0; }
  static int size() { return 1; }
  static double sum(double value) { return value; }
};

}  // namespace

void policy_loss(loss::Loss& loss, std::span<const loss::RowValues> live, int threads) {
  loss.evaluate(live, [threads](const loss::Program& program, const loss::ProgramOutput& out) {
    constexpr size_t kWorkPerToken = 16;  // in the units of parallel_rows
    const int sequences = program.sequence_count();
    parallel_rows(sequences, kWorkPerToken * out.gradients.size() / greater(sequences, 1), threads,
                  [&](int sequence) { loss::SequencePass(program, out, sequence, TeamOfOne()).run(); });
  });
}

}  // namespace coppice::cpu
