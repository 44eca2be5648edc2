add_executable(kmlip_bench cpp/bench_sums.cpp)
target_link_libraries(kmlip_bench PRIVATE kmlip_oracle)
add_test(NAME benchmark COMMAND kmlip_bench --json "${CMAKE_CURRENT_BINARY_DIR}/small.json" small)
