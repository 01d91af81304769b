# The workers of the studies, beside the chainring program, which is where the scripts look.
add_executable(study_same_keys same_keys.cc)
target_link_libraries(study_same_keys PRIVATE chainring_worker)
add_executable(study_slow_worker slow_worker.cc)
target_link_libraries(study_slow_worker PRIVATE chainring_learn)
set_target_properties(study_same_keys study_slow_worker PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_test(NAME studies COMMAND python3 -B -m unittest -v test_studies
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/studies)
set_tests_properties(studies PROPERTIES TIMEOUT 900
                     ENVIRONMENT CHAINRING_BINARY=$<TARGET_FILE:chainring>)
