# Kokkos Kernels is slow to compile, so it is kept to one file, which the benchmark shares.
add_library(kmlip_oracle STATIC oracle/kokkos_kernels_envsum.cpp)
target_include_directories(kmlip_oracle PUBLIC oracle)
target_link_libraries(kmlip_oracle PUBLIC kmlip_tuned PRIVATE Kokkos::kokkoskernels)

add_executable(kmlip_core_tests core/main.cpp core/test_aev.cpp core/test_env_mat.cpp core/test_interaction.cpp
                                core/test_message_passing.cpp core/test_neighbors.cpp core/test_segments.cpp
                                core/test_sparse.cpp)
target_link_libraries(kmlip_core_tests PRIVATE kmlip_oracle Catch2::Catch2)
add_test(NAME core COMMAND kmlip_core_tests)

# pytest builds these outside the checkout. They are here so that clang-tidy finds their flags.
add_library(kmlip_outsiders OBJECT EXCLUDE_FROM_ALL ../examples/hosts/kokkos/embedded_atoms.cpp
                                                    python/contracts/counting_tool.cpp python/installs/other_kokkos.cpp)
target_link_libraries(kmlip_outsiders PRIVATE kmlip::core)

if(KMLIP_TORCH)
  add_library(kmlip_torch_outsiders OBJECT EXCLUDE_FROM_ALL ../examples/hosts/torch/exported_model.cpp)
  target_link_libraries(kmlip_torch_outsiders PRIVATE kmlip::torch)
  add_executable(kmlip_torch_tests torch/test_training.cpp)
  target_link_libraries(kmlip_torch_tests PRIVATE kmlip::torch Catch2::Catch2WithMain)
  add_test(NAME libtorch COMMAND kmlip_torch_tests)
endif()
