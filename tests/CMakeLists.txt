add_compile_options(-O1)  # shortens the build

# What the native tests and the GPU check share. It does not need doctest.
add_library(coppice_fixtures STATIC EXCLUDE_FROM_ALL
  native/data.cpp native/devices.cpp native/objectives.cpp native/tiny_model.cpp)
target_include_directories(coppice_fixtures PUBLIC native)

set(tested_cuda coppice_cuda)
if(COPPICE_EMULATOR)
  add_subdirectory(emulator)
  set(tested_cuda coppice_cuda_emulated)
endif()
add_subdirectory(gpu)
if(COPPICE_TESTS)
  add_subdirectory(native)
endif()
