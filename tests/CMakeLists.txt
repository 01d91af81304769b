chainring_find(GTest "libgtest-dev and libgmock-dev" CONFIG)

# Builds just what the ThreadSanitizer run needs.
add_custom_target(threaded_tests)

# The server's lanes are tested as a cluster, in sim/.
foreach(folder core transport storage replication membership etcd server worker learn cli monitor
        bench examples sim)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(fuzz)
add_subdirectory(tools)
