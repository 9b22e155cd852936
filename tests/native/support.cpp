#include "support.h"

#include <cmath>

namespace coppice::test {

void on_each_backend(const std::function<void(Backend&)>& body) {
  on_each_device([&](Backend& backend, const Device& device) {
    if (!device.tensor_cores) body(backend);
  });
}

void on_each_device(const std::function<void(Backend&, const Device&)>& body) {
  for (const Device& device : all_devices()) {
    INFO("on ", device.name);
    body(*device.make(), device);
  }
}

void check_close(double actual, double expected, double tolerance) {
  if (actual == expected || std::abs(actual - expected) <= tolerance) return;
  FAIL("expected ", expected, " within ", tolerance, ", got ", actual, ", off by ", actual - expected);
}

}  // namespace coppice::test
