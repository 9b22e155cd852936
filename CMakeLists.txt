# The native library and its tests, without Node; through cmake-js, the addon too.
cmake_minimum_required(VERSION 3.21)
project(coppice LANGUAGES CXX)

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
foreach(name library_sources simd_sources binding_sources common_flags avx2_flags avx512_flags)
  string(JSON count LENGTH "${lists}" variables ${name})
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON item GET "${lists}" variables ${name} ${index})
    list(APPEND ${name} ${item})
  endforeach()
endforeach()

include_directories(native)
add_compile_options(${common_flags} -Wall -Wextra)
if(COPPICE_SANITIZE)
  add_compile_options(-fsanitize=${COPPICE_SANITIZE} -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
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
  add_library(coppice_${set} OBJECT ${simd_sources})
  target_compile_definitions(coppice_${set} PRIVATE COPPICE_ISA_${upper_set})
  target_compile_options(coppice_${set} PRIVATE ${${set}_flags})
  target_sources(coppice_core PRIVATE $<TARGET_OBJECTS:coppice_${set}>)
endforeach()

if(CMAKE_JS_VERSION)
  execute_process(
    COMMAND node -p "require('path').resolve(require('node-addon-api').include_dir)"
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE addon_api_dir OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_library(coppice MODULE ${binding_sources})
  set_target_properties(coppice PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(coppice SYSTEM PRIVATE ${CMAKE_JS_INC} ${addon_api_dir})
  target_compile_definitions(coppice PRIVATE
    NAPI_VERSION=9 NAPI_CPP_EXCEPTIONS NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
  target_link_libraries(coppice PRIVATE coppice_core ${CMAKE_JS_LIB})
  # Without nodelete, a worker's exit unloads the library under the thread pool.
  target_link_options(coppice PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
endif()

if(COPPICE_TESTS)
  enable_testing()
  add_subdirectory(tests/native)
endif()
