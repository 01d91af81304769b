chainring_test(replication SOURCES codec_test.cc replica_test.cc LIBRARIES chainring_replication)
