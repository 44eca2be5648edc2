add_library(kmlip_bench_main OBJECT cpp/bench_sums.cpp)
target_include_directories(kmlip_bench_main PUBLIC ../tests/oracle)
target_link_libraries(kmlip_bench_main PUBLIC kmlip_tuned)

kmlip_add_oracle(kmlip_optimised_oracle)
add_executable(kmlip_bench $<TARGET_OBJECTS:kmlip_bench_main>)
target_link_libraries(kmlip_bench PRIVATE kmlip_optimised_oracle)

# The test of the benchmark takes the tests' unoptimised Kokkos Kernels, so the times that it prints mean nothing.
add_executable(kmlip_bench_test $<TARGET_OBJECTS:kmlip_bench_main>)
target_link_libraries(kmlip_bench_test PRIVATE kmlip_oracle)
add_dependencies(kmlip_tests kmlip_bench_test)
add_test(NAME benchmark COMMAND kmlip_bench_test --json "${CMAKE_CURRENT_BINARY_DIR}/small.json" small)

add_executable(kmlip_bench_potential cpp/bench_potential.cpp)
target_include_directories(kmlip_bench_potential PRIVATE ../tests/oracle)
target_link_libraries(kmlip_bench_potential PRIVATE kmlip_tuned kmlip::potential)
add_dependencies(kmlip_tests kmlip_bench_potential)
add_test(NAME potential_benchmark COMMAND kmlip_bench_potential small-192 ani-192)
