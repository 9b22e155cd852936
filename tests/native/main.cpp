#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest.h>

#include <cstdio>

#include "kernels/cpu/instruction_set.h"

int main(int argc, char** argv) {
  for (const auto& set : coppice::cpu::available_instruction_sets()) std::printf("testing %s\n", set.name);
  return doctest::Context(argc, argv).run();
}
