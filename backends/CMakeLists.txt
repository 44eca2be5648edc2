# One shared library per build: libkmlip_host, libkmlip_cuda or libkmlip_hip.
add_library(kmlip_backend_interface INTERFACE)
target_include_directories(kmlip_backend_interface INTERFACE include "${PROJECT_SOURCE_DIR}/core/include")

# The schedule and flags of this backend, which the tests and the benchmark share.
add_library(kmlip_tuned INTERFACE)
target_include_directories(kmlip_tuned INTERFACE ${KMLIP_LIBRARY} "${CMAKE_CURRENT_BINARY_DIR}/tiles")
target_link_libraries(kmlip_tuned INTERFACE kmlip::core)
if(KMLIP_LIBRARY STREQUAL "host")
  set(kind host)
  set(architecture ${KMLIP_HOST_ARCH})
  target_compile_options(kmlip_tuned INTERFACE -ffp-contract=fast)
  # Without errno, the compiler can vectorise square roots.
  target_compile_options(kmlip_tuned INTERFACE -fno-math-errno)
  if(NOT KMLIP_HOST_ARCH STREQUAL "none")
    target_compile_options(kmlip_tuned INTERFACE -march=${KMLIP_HOST_ARCH})
  endif()
else()
  set(kind device)
  set(architecture ${KMLIP_GPU_ARCH})
  if(NOT architecture)
    set(architecture ${Kokkos_ARCH})
  endif()
endif()
include(KmlipTiles)
kmlip_write_tile_table("${CMAKE_CURRENT_BINARY_DIR}/tiles/tile_table.hpp" ${KMLIP_LIBRARY} ${kind} "${KMLIP_TILES_FILE}")
target_compile_definitions(
  kmlip_tuned INTERFACE KMLIP_BACKEND_NAME="${KMLIP_BACKEND}" KMLIP_ARCHITECTURE="${architecture}"
                        KMLIP_KOKKOS_RELEASE="${Kokkos_VERSION}" KMLIP_VERSION="${PROJECT_VERSION}")

add_library(kmlip_backend MODULE ${kind}/runtime.cpp common/aev.cpp common/env_mat.cpp common/equivariant.cpp
                                 common/interaction.cpp common/message_passing.cpp common/neighbors.cpp
                                 common/potential.cpp common/segments.cpp)
set_target_properties(kmlip_backend PROPERTIES OUTPUT_NAME kmlip_${KMLIP_LIBRARY})
target_include_directories(kmlip_backend PRIVATE ${kind} common)
target_link_libraries(kmlip_backend PRIVATE kmlip_backend_interface kmlip_tuned)
# Another Kokkos may live in the same process, so nothing but the tables is exported.
target_link_options(kmlip_backend PRIVATE "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
