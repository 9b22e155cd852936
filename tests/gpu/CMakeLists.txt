function(add_gpu_check name cuda_library)
  add_executable(${name} ${ARGN} main.cpp comparisons.cpp timings.cpp)
  target_link_libraries(${name} PRIVATE coppice_fixtures ${cuda_library})
endfunction()

if(COPPICE_CUDA)
  add_gpu_check(coppice_gpu_check coppice_cuda EXCLUDE_FROM_ALL)
endif()

if(COPPICE_EMULATOR)
  add_gpu_check(coppice_emulated_check coppice_cuda_emulated)
  add_test(NAME gpu_check COMMAND coppice_emulated_check --small)
  add_test(NAME barriers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/omit-barriers $<TARGET_FILE:coppice_emulated_check>)
endif()
