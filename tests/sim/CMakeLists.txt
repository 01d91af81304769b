add_library(sim STATIC
  cluster.cc count_pushes.cc edit_rows.cc key_space.cc nemesis.cc nemesis_copies.cc
  retain_rows.cc serve_rows.cc share_chunks.cc
  sim_disk.cc sim_log.cc train_in_lockstep.cc world.cc)
target_link_libraries(sim PUBLIC chainring_membership chainring_server chainring_worker)
chainring_precompile(sim)

add_executable(chainring_sim main.cc)
target_link_libraries(chainring_sim PRIVATE sim)
chainring_precompile(chainring_sim)
if(CHAINRING_SANITIZE)
  add_test(NAME sim_seeds COMMAND chainring_sim 1 200)
else()
  add_test(NAME sim_seeds COMMAND chainring_sim 1 2000)
endif()

chainring_test(sim_scenarios
  SOURCES bad_peer_test.cc chain_scenarios_test.cc disk_scenarios_test.cc log_scenarios_test.cc
          shutdown_scenarios_test.cc stalled_clients_test.cc
          calls/filter_scenarios_test.cc calls/group_scenarios_test.cc
          calls/many_tables_scenarios_test.cc calls/order_scenarios_test.cc
          calls/overflow_scenarios_test.cc calls/serving_scenarios_test.cc
          growth/catch_up_scenarios_test.cc growth/cold_scenarios_test.cc
          growth/retention_scenarios_test.cc
          operations/copy_scenarios_test.cc operations/old_copy_scenarios_test.cc
          operations/silent_loss_scenarios_test.cc operations/slow_server_scenarios_test.cc
  LIBRARIES sim)
