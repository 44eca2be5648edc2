function(kmlip_add_oracle name)
  add_library(${name} STATIC "${PROJECT_SOURCE_DIR}/tests/oracle/kokkos_kernels_envsum.cpp")
  target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}/tests/oracle")
  target_link_libraries(${name} PUBLIC kmlip_tuned kmlip::potential PRIVATE Kokkos::kokkoskernels)
  target_compile_options(${name} PRIVATE ${ARGN})
endfunction()

# Kokkos Kernels is very slow to optimise, and its product with many columns takes minutes to compile for a GPU. A
# reference needs no speed. perf/ builds it again, in full, for the benchmark.
kmlip_add_oracle(kmlip_oracle -O0 -DKMLIP_ORACLE_BY_COLUMN)
if(KMLIP_SANITIZE)
  # UBSan doubles the time to compile Kokkos Kernels, which is not the code under test.
  target_compile_options(kmlip_oracle PRIVATE -fno-sanitize=undefined,float-cast-overflow)
endif()

# The files that use the same kernels are compiled as one, so that each kernel is compiled once.
set(search_tests core/test_env_mat.cpp core/test_neighbors.cpp core/test_neighbor_views.cpp core/test_sparse.cpp
                 core/main.cpp)
set(other_tests core/test_aev.cpp core/test_banded_sums.cpp core/test_interaction.cpp core/test_message_passing.cpp
                core/test_segments.cpp)
add_executable(kmlip_core_tests ${search_tests} ${other_tests} core/test_equivariant.cpp core/test_potential.cpp)
if(KMLIP_LIBRARY STREQUAL "host") # nvcc does not finish compiling the joined files.
  set_target_properties(kmlip_core_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${search_tests} core/test_potential.cpp PROPERTIES UNITY_GROUP search)
  set_source_files_properties(${other_tests} PROPERTIES UNITY_GROUP other)
endif()
# Its 34 paths are slow to optimise in full, and with no optimisation their stack is too large for HIP. pytest runs them
# as the library compiles them.
if(NOT KMLIP_LIBRARY STREQUAL "cuda")
  set_source_files_properties(core/test_equivariant.cpp PROPERTIES COMPILE_OPTIONS -Og)
endif()
target_compile_options(kmlip_core_tests PRIVATE ${KMLIP_TEST_FLAGS})
target_link_libraries(kmlip_core_tests PRIVATE kmlip_oracle Catch2::Catch2)
foreach(shard 0 1)
  add_test(NAME core_${shard} COMMAND kmlip_core_tests --order lex --shard-count 2 --shard-index ${shard})
endforeach()

# All that ctest runs.
add_custom_target(kmlip_tests)
add_dependencies(kmlip_tests kmlip_core_tests)

# The GPU libraries' schedules, with no GPU. Each program notes the launches and runs none.
if(KMLIP_LIBRARY STREQUAL "host" AND NOT KMLIP_SANITIZE)
  file(READ "${PROJECT_SOURCE_DIR}/backends/tile_choices.json" choices)
  string(JSON choices GET "${choices}" device)
  string(REGEX REPLACE "(\"[a-z_]+\") *: *\\[([^]]*)\\]" "{\\1,{\\2}}" choices "${choices}")
  string(REGEX REPLACE "[ \n]" "" choices "${choices}")
  foreach(library cuda hip)
    kmlip_write_tile_table("${CMAKE_CURRENT_BINARY_DIR}/${library}/tile_table.hpp" ${library} device "")
    add_executable(kmlip_${library}_card_tests core/main.cpp cards/test_cards.cpp)
    target_include_directories(kmlip_${library}_card_tests PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${library}")
    set_property(TARGET kmlip_${library}_card_tests PROPERTY COMPILE_OPTIONS -Wall -Wextra -O1)
    target_compile_definitions(kmlip_${library}_card_tests PRIVATE KMLIP_CARDS_LIBRARY="${library}"
                                                                   "KMLIP_TILE_CHOICES=${choices}")
    target_link_libraries(kmlip_${library}_card_tests PRIVATE kmlip::core Catch2::Catch2)
    add_dependencies(kmlip_tests kmlip_${library}_card_tests)
    add_test(NAME ${library}_cards COMMAND kmlip_${library}_card_tests)
  endforeach()
endif()

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_library(kmlip_smaller_card MODULE cards/smaller_card.cpp)
  set_target_properties(kmlip_smaller_card PROPERTIES CXX_VISIBILITY_PRESET default)
  target_compile_features(kmlip_smaller_card PRIVATE cxx_std_17)
  target_link_libraries(kmlip_smaller_card PRIVATE CUDA::toolkit ${CMAKE_DL_LIBS})
  add_dependencies(kmlip_tests kmlip_smaller_card)
endif()

# pytest builds these outside the checkout. They are here so that clang-tidy finds their flags.
add_library(kmlip_outsiders OBJECT EXCLUDE_FROM_ALL ../examples/hosts/kokkos/embedded_atoms.cpp
                                                    python/contracts/counting_tool.cpp python/installs/other_kokkos.cpp)
target_link_libraries(kmlip_outsiders PRIVATE kmlip::core)
add_library(kmlip_evaluating_outsider OBJECT EXCLUDE_FROM_ALL ../examples/hosts/potential/evaluate.cpp)
target_link_libraries(kmlip_evaluating_outsider PRIVATE kmlip::potential)

if(KMLIP_TORCH)
  add_library(kmlip_torch_outsiders OBJECT EXCLUDE_FROM_ALL ../examples/hosts/torch/exported_model.cpp)
  target_link_libraries(kmlip_torch_outsiders PRIVATE kmlip::torch)
  file(GLOB torch_tests CONFIGURE_DEPENDS torch/*.cpp)
  add_executable(kmlip_torch_tests ${torch_tests})
  set_target_properties(kmlip_torch_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(kmlip_torch_tests PRIVATE -O0)
  target_include_directories(kmlip_torch_tests PRIVATE ../backends/loader)
  target_link_libraries(kmlip_torch_tests PRIVATE kmlip::torch Catch2::Catch2WithMain)
  add_dependencies(kmlip_tests kmlip_torch_tests)
  add_test(NAME libtorch COMMAND kmlip_torch_tests)
endif()
