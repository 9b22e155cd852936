# libcoppice, the C library.
add_library(coppice_capi OBJECT
  ../api/client.cpp arguments.cpp batch.cpp checkpoint.cpp context.cpp engine.cpp losses.cpp objective.cpp
  requests.cpp sampling.cpp)
target_compile_options(coppice_capi PRIVATE -O1)  # shortens the build; the kernels are elsewhere

add_library(coppice_c SHARED)
target_link_libraries(coppice_c PRIVATE coppice_capi coppice_cuda)
target_include_directories(coppice_c INTERFACE .)
# SOVERSION is COPPICE_ABI_VERSION.
set_target_properties(coppice_c PROPERTIES
  OUTPUT_NAME coppice SOVERSION 1 PUBLIC_HEADER coppice.h LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(APPLE)
  target_link_options(coppice_c PRIVATE LINKER:-exported_symbol,_coppice_*)
else()
  # Without nodelete, dlclose() would unload the library under the thread pool.
  target_link_options(coppice_c PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
endif()
install(TARGETS coppice_c LIBRARY PUBLIC_HEADER)
