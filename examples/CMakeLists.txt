# Part of Chainring's build, and also a project of its own that uses the installed SDK.
cmake_minimum_required(VERSION 3.25)
project(chainring_examples LANGUAGES CXX)
if(NOT TARGET chainring::chainring)
  find_package(chainring REQUIRED)
endif()

add_executable(bounded_sgd bounded_sgd.cc)
target_link_libraries(bounded_sgd PRIVATE chainring::chainring)

find_package(Threads REQUIRED)
add_executable(l1_logistic l1_logistic/data.cc l1_logistic/main.cc l1_logistic/solver.cc)
target_link_libraries(l1_logistic PRIVATE chainring::chainring Threads::Threads)

add_library(clipped_momentum MODULE clipped_momentum.cc)
target_link_libraries(clipped_momentum PRIVATE chainring::plugin)

add_executable(lda lda/corpus.cc lda/main.cc lda/sampler.cc lda/training.cc)
target_link_libraries(lda PRIVATE chainring::chainring)

add_executable(ps_lite_sgd ps_lite_sgd.cc)
target_link_libraries(ps_lite_sgd PRIVATE chainring::ps)
set_target_properties(ps_lite_sgd PROPERTIES CXX_STANDARD 14)
