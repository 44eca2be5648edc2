# Kokkos Kernels is slow to compile, so it is kept to one file, which the benchmark shares.
add_library(kmlip_oracle STATIC oracle/kokkos_kernels_envsum.cpp)
target_include_directories(kmlip_oracle PUBLIC oracle)
target_link_libraries(kmlip_oracle PUBLIC kmlip_tuned PRIVATE Kokkos::kokkoskernels)

add_executable(kmlip_core_tests core/main.cpp core/test_aev.cpp core/test_env_mat.cpp core/test_interaction.cpp
                                core/test_message_passing.cpp core/test_neighbors.cpp core/test_segments.cpp)
target_link_libraries(kmlip_core_tests PRIVATE kmlip_oracle Catch2::Catch2)
add_test(NAME core COMMAND kmlip_core_tests)

if(KMLIP_TORCH)
  add_executable(kmlip_torch_tests torch/test_training.cpp)
  target_link_libraries(kmlip_torch_tests PRIVATE kmlip::torch Catch2::Catch2WithMain)
  add_test(NAME libtorch COMMAND kmlip_torch_tests)
endif()
