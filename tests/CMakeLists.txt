chainring_find(GTest "libgtest-dev and libgmock-dev" CONFIG)
# The precompiled headers are used only if they agree with the tests on GoogleTest's macros.
foreach(property INTERFACE_COMPILE_DEFINITIONS INTERFACE_COMPILE_OPTIONS)
  get_target_property(flags GTest::gtest ${property})
  string(REGEX MATCHALL "GTEST_[A-Z_]+=1" macros "${flags}")
  target_compile_definitions(chainring_precompiled_tests PRIVATE ${macros})
endforeach()

# Builds just what the ThreadSanitizer run needs.
add_custom_target(threaded_tests)

# Every `./dev test` runs the tests of these folders under ASan and UBSan as well. They cover the
# code that reads what peers and disks supply, and need neither the program nor Python. The server's
# lanes are tested as a cluster, in sim/.
add_custom_target(sanitized_tests)
set_directory_properties(PROPERTIES LABELS sanitized)
foreach(folder core transport storage replication membership server worker sim fuzz)
  add_subdirectory(${folder})
  chainring_depend_on_folder(sanitized_tests ${folder})
endforeach()
set_directory_properties(PROPERTIES LABELS "")

foreach(folder etcd learn cli monitor bench examples launchers pslite tools)
  add_subdirectory(${folder})
endforeach()
