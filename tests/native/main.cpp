#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest.h>

#include <cstdio>

#include "devices.h"

int main(int argc, char** argv) {
  for (const auto& device : coppice::test::all_devices()) std::printf("testing %s\n", device.name.c_str());
  return doctest::Context(argc, argv).run();
}
