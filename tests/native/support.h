// The tests reach kernels only through Backend, so that one suite serves every device.
#pragma once

#include <doctest.h>

#include <functional>

#include "data.h"
#include "devices.h"

namespace coppice::test {

// Runs `body` on every instruction set that this machine has, and on its GPU or the emulator.
void on_each_backend(const std::function<void(Backend&)>& body);
// The same, and once more with the GPU's options changed.
void on_each_device(const std::function<void(Backend&, const Device&)>& body);

// Fails on NaN.
void check_close(double actual, double expected, double tolerance);

}  // namespace coppice::test
