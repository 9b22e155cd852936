# Sanitizers are for the kernels. In here they would take most of the time, and would treat each jump between
# fibers as a reason to clear their record of the stack.
add_library(coppice_emulator STATIC cuda_runtime.cpp device_memory.cpp fiber.cpp grid.cpp mma.cpp)
target_include_directories(coppice_emulator PUBLIC .)
target_compile_options(coppice_emulator PRIVATE -O2 -fno-sanitize=all)

# The CUDA back end, built by the C++ compiler and run on fibers.
cuda_unit(emulated_kernels.cpp)
add_library(coppice_cuda_emulated STATIC ${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cpp)
target_compile_options(coppice_cuda_emulated PRIVATE -fno-strict-aliasing)  # for wide loads
target_link_libraries(coppice_cuda_emulated PUBLIC coppice_core coppice_emulator)

if(CMAKE_JS_VERSION)
  add_addon(coppice_emulated coppice_cuda_emulated)
endif()
