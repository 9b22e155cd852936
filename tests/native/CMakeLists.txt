find_path(DOCTEST_DIR doctest.h PATH_SUFFIXES doctest HINTS /usr/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
if(NOT COPPICE_EMULATOR)
  list(FILTER test_sources EXCLUDE REGEX emulator_test.cpp)
endif()
add_executable(coppice_tests main.cpp reference_model.cpp support.cpp ${test_sources})
target_include_directories(coppice_tests SYSTEM PRIVATE ${DOCTEST_DIR})
target_compile_definitions(coppice_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)  # shortens the build
target_link_libraries(coppice_tests PRIVATE coppice_capi coppice_fixtures ${tested_cuda})
add_test(NAME native COMMAND coppice_tests)
# main.cpp must be the first to include doctest. It holds little else, so -O0 only shortens the build.
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
