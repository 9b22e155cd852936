#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest.h>

#include <cstdio>

#include "devices.h"
#include "kernels/cpu/instruction_set.h"

int main(int argc, char** argv) {
  for (const auto& device : coppice::test::all_devices()) std::printf("testing %s\n", device.name.c_str());
  std::printf("products:");
  for (const auto& set : coppice::cpu::instruction_set_variants())
    std::printf(" %s/%s", set.name, set.int8_products);
  std::printf("\n");
  return doctest::Context(argc, argv).run();
}
