chainring_test(kkt_filter SOURCES kkt_filter_test.cc LIBRARIES chainring::chainring)

add_test(NAME l1_logistic COMMAND python3 -B -m unittest -v test_l1_logistic
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set(environment
    CHAINRING_BINARY=$<TARGET_FILE:chainring>
    L1_LOGISTIC=$<TARGET_FILE:l1_logistic>
    PYTHONPATH=${PROJECT_SOURCE_DIR}/chaos:${PROJECT_SOURCE_DIR}/tests/cli)
set_tests_properties(l1_logistic PROPERTIES TIMEOUT 900 ENVIRONMENT "${environment}")

add_library(wider_plugin MODULE wider_plugin.cc)
target_link_libraries(wider_plugin PRIVATE chainring::plugin)
add_test(NAME plugins COMMAND python3 -B -m unittest -v test_plugins
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
list(APPEND environment PLUGIN=$<TARGET_FILE:clipped_momentum> WIDER=$<TARGET_FILE:wider_plugin>)
set_tests_properties(plugins PROPERTIES TIMEOUT 900 ENVIRONMENT "${environment}")

add_test(NAME lda COMMAND python3 -B -m unittest -v test_lda
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(lda PROPERTIES TIMEOUT 900 ENVIRONMENT "${environment};LDA=$<TARGET_FILE:lda>")
