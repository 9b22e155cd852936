#pragma once

#include <ucontext.h>

#include <cstddef>
#include <memory>

namespace emulator {

// A stack, and a place on it to go on from.
class Fiber {
 public:
  Fiber() = default;                // stands for the caller's own stack
  explicit Fiber(void (*entry)());  // `entry` must never return

  // Call on the fiber that is running. Returns when another switches back.
  void switch_to(Fiber& next);

 private:
  static void start();
  void resume();

  void* place_[5] = {};
  void (*entry_)() = nullptr;
  std::unique_ptr<ucontext_t> unstarted_;
  std::unique_ptr<std::byte[]> memory_;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
};

}  // namespace emulator
