# The process that the tests kill.
add_executable(transport_echo_server echo_server.cc)
target_link_libraries(transport_echo_server PRIVATE chainring_transport)

chainring_find(OpenSSL libssl-dev COMPONENTS Crypto)
chainring_test(transport
  SOURCES access_test.cc bulk_test.cc certificates.cc closing_test.cc loop_test.cc protocol_test.cc
          setup_test.cc shared_memory_test.cc tls_test.cc user_secret_test.cc
  LIBRARIES chainring_transport OpenSSL::Crypto
  LABELS threaded)
add_dependencies(transport_test transport_echo_server)

chainring_test(verbs_steps
  SOURCES steps_test.cc
  LIBRARIES chainring_membership chainring_server chainring_worker)

# A program of its own, because it replaces rdma-core for the whole process.
chainring_test(cards SOURCES cards_test.cc fake_card.cc LIBRARIES chainring_transport)
