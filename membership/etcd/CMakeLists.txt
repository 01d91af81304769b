chainring_find(nlohmann_json nlohmann-json3-dev)
chainring_find_pc(libcurl libcurl4-openssl-dev)

target_link_libraries(chainring_membership PRIVATE
                      absl::strings nlohmann_json::nlohmann_json PkgConfig::libcurl PkgConfig::libxxhash)
