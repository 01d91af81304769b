file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(TRANSFORM suites REPLACE "^test_(.*)\\.py$" "\\1")

foreach(name ${suites})
  add_test(NAME python_${name} COMMAND ${CHAINRING_PYTHON} -B -m unittest -v test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(python_${name} PROPERTIES TIMEOUT 900
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endforeach()
set_property(TEST python_process APPEND PROPERTY
             ENVIRONMENT CHAINRING_TEST_PLUGIN=$<TARGET_FILE:clipped_momentum>)
# It may have to compile everything three times, on all cores.
set_tests_properties(python_packaging PROPERTIES TIMEOUT 7200 RUN_SERIAL ON)

# The benchmark checks what its tables hold.
add_test(NAME python_bench COMMAND ${CHAINRING_PYTHON} -B ${PROJECT_SOURCE_DIR}/bench/measure
         python tables --rounds 1 --seconds 0.05 --keys 2000)
set_tests_properties(python_bench PROPERTIES TIMEOUT 900
  ENVIRONMENT "CHAINRING_TEST_PYTHON=${CHAINRING_PYTHON};CHAINRING_BINARY=$<TARGET_FILE:chainring>")
set_property(TEST python_torchrec APPEND PROPERTY
             ENVIRONMENT CHAINRING_BINARY=$<TARGET_FILE:chainring>)
