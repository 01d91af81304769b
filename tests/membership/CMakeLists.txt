add_library(membership_stage OBJECT stage.cc)
target_link_libraries(membership_stage PUBLIC chainring_membership GTest::gmock)
chainring_precompile(membership_stage UNOPTIMIZED)

chainring_test(membership
  SOURCES clients_test.cc guards_test.cc placement_test.cc capacity_test.cc scheduler_test.cc
          servers_test.cc tables_test.cc
  LIBRARIES membership_stage)

chainring_test(membership_restarts
  SOURCES restarts_test.cc
  LIBRARIES membership_stage chainring_transport
  LABELS threaded)

chainring_test(job
  SOURCES job_test.cc
  LIBRARIES chainring_membership chainring_server chainring_worker
  LABELS threaded)
