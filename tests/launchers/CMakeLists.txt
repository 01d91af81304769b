# These need programs that only `./dev test --launchers` installs, so they are registered only in a
# run of CTest that has CHAINRING_TEST_LAUNCHERS: the folder of those programs.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(TRANSFORM suites REPLACE "^test_(.*)\\.py$" "\\1")
file(CONFIGURE OUTPUT tests.cmake @ONLY CONTENT [[
if(DEFINED ENV{CHAINRING_TEST_LAUNCHERS})
  foreach(name @suites@)
    add_test(launchers_${name} "@CMAKE_CURRENT_SOURCE_DIR@/isolated"
             "$ENV{CHAINRING_TEST_PYTHON}" -B -m unittest -v test_${name})
    set_tests_properties(launchers_${name} PROPERTIES TIMEOUT 900
      WORKING_DIRECTORY "@CMAKE_CURRENT_SOURCE_DIR@" ENVIRONMENT
      "CHAINRING_BINARY=@PROJECT_BINARY_DIR@/chainring;PYTHONPATH=@PROJECT_BINARY_DIR@/python:@PROJECT_SOURCE_DIR@/chaos:@PROJECT_SOURCE_DIR@/tests/cli")
  endforeach()
endif()
]])
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/tests.cmake)
