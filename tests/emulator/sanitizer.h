// AddressSanitizer's interface. The functions are null unless the program has it.
#pragma once

#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* data, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* data, size_t bytes);
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** state, const void* next_stack, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* state, const void** last_stack, size_t* bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace emulator {

template <class Function, class... Arguments>
void if_sanitized(Function* function, Arguments... arguments) {
  if (function) function(arguments...);
}

}  // namespace emulator
