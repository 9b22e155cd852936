// A context starts a fiber. From then on the compiler's own jumps switch between them, since swapcontext
// makes a system call, and a warp's shuffle takes 32 switches.
#include "fiber.h"

#include "sanitizer.h"

namespace emulator {
namespace {

Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry), unstarted_(std::make_unique<ucontext_t>()) {
  // Stacks of one size would have their tops in the same few cache sets.
  static size_t count = 0;
  stack_bytes_ = (size_t{128} << 10) + count++ % 64 * 1088;
  memory_.reset(new std::byte[stack_bytes_]);
  stack_ = memory_.get();
  getcontext(unstarted_.get());
  unstarted_->uc_stack.ss_sp = memory_.get();
  unstarted_->uc_stack.ss_size = stack_bytes_;
  makecontext(unstarted_.get(), start, 0);
}

void Fiber::start() {
  if_sanitized(__sanitizer_finish_switch_fiber, nullptr, &leaving->stack_, &leaving->stack_bytes_);
  arriving->unstarted_.reset();
  arriving->entry_();
}

// A jump may not be in the function that marks its target.
[[gnu::noinline]] void Fiber::resume() {
  if (unstarted_) setcontext(unstarted_.get());  // NOLINT(concurrency-mt-unsafe): under the device's lock
  __builtin_longjmp(place_, 1);
}

[[gnu::noinline]] void Fiber::switch_to(Fiber& next) {
  void* sanitizer_state = nullptr;
  leaving = this;
  arriving = &next;
  if_sanitized(__sanitizer_start_switch_fiber, &sanitizer_state, next.stack_, next.stack_bytes_);
  if (__builtin_setjmp(place_) == 0) next.resume();
  if_sanitized(__sanitizer_finish_switch_fiber, sanitizer_state, &leaving->stack_, &leaving->stack_bytes_);
}

}  // namespace emulator
