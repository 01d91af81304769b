# It is compiled as the oldest C++ that the headers support.
add_executable(ps_programs programs.cc)
target_link_libraries(ps_programs PRIVATE chainring::ps)
target_compile_options(ps_programs PRIVATE -O0)
set_target_properties(ps_programs PROPERTIES CXX_STANDARD 14)

chainring_test(pslite_parts SOURCES parts_test.cc LIBRARIES chainring_pslite)

set(environment
    PS_PROGRAMS=$<TARGET_FILE:ps_programs>
    PYTHONPATH=${PROJECT_SOURCE_DIR}/chaos:${PROJECT_SOURCE_DIR}/tests/cli)
add_test(NAME pslite_jobs COMMAND python3 -B -m unittest -v test_jobs
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(pslite_jobs PROPERTIES TIMEOUT 900
  ENVIRONMENT "${environment};PLUGIN=$<TARGET_FILE:clipped_momentum>")

# With -DCHAINRING_PS_LITE=DIR, that checkout's own tests are built against our library and run.
if(NOT EXISTS "${CHAINRING_PS_LITE}/tests/local.sh")
  return()
endif()
add_custom_target(ps_lite_tests)
file(GLOB programs ${CHAINRING_PS_LITE}/tests/test_*.cc)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  add_executable(ps_lite_${name} ${source})
  target_link_libraries(ps_lite_${name} PRIVATE chainring::ps)
  target_compile_options(ps_lite_${name} PRIVATE -w)
  set_target_properties(ps_lite_${name} PROPERTIES CXX_STANDARD 14)
  add_dependencies(ps_lite_tests ps_lite_${name})
endforeach()
add_test(NAME pslite_checkout COMMAND python3 -B -m unittest -v test_checkout
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(pslite_checkout PROPERTIES TIMEOUT 900
  ENVIRONMENT "${environment};PS_LITE=${CHAINRING_PS_LITE};PROGRAMS=${CMAKE_CURRENT_BINARY_DIR}")
