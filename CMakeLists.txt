# The native library, its CUDA back end, the C library and the tests, without Node; through cmake-js, the addon too.
cmake_minimum_required(VERSION 3.21)
project(coppice LANGUAGES CXX)

option(COPPICE_CUDA "Build the CUDA back end (needs nvcc)" OFF)
option(COPPICE_EMULATOR "Also build it for the host emulator, and test that one" OFF)
option(COPPICE_TESTS "Build the native tests (needs doctest)" OFF)
set(COPPICE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The lists of sources and flags are binding.gyp's.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS native/sources.gypi)
file(READ native/sources.gypi lists)
foreach(name library_sources simd_sources avx512_sources neon_sources binding_sources
    common_flags avx2_flags avx512_flags)
  string(JSON count LENGTH "${lists}" variables ${name})
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON item GET "${lists}" variables ${name} ${index})
    list(APPEND ${name} ${item})
  endforeach()
endforeach()

include_directories(native)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${common_flags};-Wall;-Wextra>")
if(COPPICE_SANITIZE)
  add_compile_options(-fsanitize=${COPPICE_SANITIZE} -fno-sanitize-recover=all)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)  # false in std::regex under a sanitizer
  if(COPPICE_SANITIZE MATCHES address)
    # It sees what these lead to, and they are slow to compile.
    add_compile_options(-fno-sanitize=null,object-size,pointer-overflow)
  endif()
  add_compile_definitions(_GLIBCXX_ASSERTIONS COPPICE_UNROLL=)
  add_link_options(-fsanitize=${COPPICE_SANITIZE})
endif()

find_package(Threads REQUIRED)
add_library(coppice_core STATIC ${library_sources})
target_link_libraries(coppice_core PUBLIC Threads::Threads)

set(instruction_sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND instruction_sets neon)
endif()
foreach(set IN LISTS instruction_sets)
  string(TOUPPER ${set} upper_set)
  add_library(coppice_${set} OBJECT ${simd_sources} ${${set}_sources})
  target_compile_definitions(coppice_${set} PRIVATE COPPICE_ISA_${upper_set})
  # COPPICE_FLAGS_AVX2 and its like, in the environment, come last and so override the rest.
  separate_arguments(own_flags UNIX_COMMAND "$ENV{COPPICE_FLAGS_${upper_set}}")
  target_compile_options(coppice_${set} PRIVATE ${${set}_flags} ${own_flags})
  target_sources(coppice_core PRIVATE $<TARGET_OBJECTS:coppice_${set}>)
endforeach()

# Writes a source that includes every .cu file: nvcc takes longer over the headers than over the kernels.
function(cuda_unit name)
  file(GLOB includes CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/native/kernels/cuda/*.cu)
  list(TRANSFORM includes REPLACE "(.+)" "#include \"\\1\"\n")
  string(JOIN "" text ${includes})
  file(CONFIGURE OUTPUT ${name} CONTENT "${text}" @ONLY)
endfunction()

if(COPPICE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # 90 includes PTX, which later GPUs compile as they load it.
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)  # Debian 12's CMake does not know the flag.
  cuda_unit(kernels.cu)
  add_library(coppice_cuda STATIC ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu)
  # Relaxed constexpr lets kernels use std::span and std::optional.
  target_compile_options(coppice_cuda PRIVATE -fmad=false --expt-relaxed-constexpr --threads=0
    -Xptxas=--warn-on-spills -Xcompiler=-fvisibility=hidden,-Wall,-Wextra)
  target_include_directories(coppice_cuda SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
else()
  add_library(coppice_cuda STATIC native/kernels/cuda/absent.cpp)
endif()
target_link_libraries(coppice_cuda PUBLIC coppice_core)

add_subdirectory(native/capi)

if(CMAKE_JS_VERSION)
  execute_process(
    COMMAND node -p "require('path').resolve(require('node-addon-api').include_dir)"
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE addon_api_dir OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_library(coppice_binding OBJECT ${binding_sources})
  target_include_directories(coppice_binding SYSTEM PRIVATE ${CMAKE_JS_INC} ${addon_api_dir})
  target_compile_definitions(coppice_binding PRIVATE
    NAPI_VERSION=9 NAPI_CPP_EXCEPTIONS NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)

  function(add_addon name cuda_library)
    add_library(${name} MODULE)
    set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ".node")
    target_link_libraries(${name} PRIVATE coppice_binding ${cuda_library} ${CMAKE_JS_LIB})
    # Without nodelete, a worker's exit unloads the library under the thread pool.
    target_link_options(${name} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
  endfunction()
  add_addon(coppice coppice_cuda)
endif()

# An installed package has no tests.
if(EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt)
  enable_testing()
  add_subdirectory(tests)
endif()
