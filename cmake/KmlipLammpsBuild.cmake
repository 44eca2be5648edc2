# Reads the settings of the LAMMPS that KMLIP_LAMMPS_BUILD names, since the plugin for its KOKKOS package must share them
# all: its source, MPI, integer sizes, precision, layout and Kokkos.
cmake_path(ABSOLUTE_PATH KMLIP_LAMMPS_BUILD BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE lammps_build)
if(NOT EXISTS "${lammps_build}/CMakeCache.txt")
  message(FATAL_ERROR "KMLIP_LAMMPS_BUILD names ${lammps_build}, which is not a folder in which CMake built LAMMPS")
endif()
load_cache("${lammps_build}" READ_WITH_PREFIX lammps_ lammps_SOURCE_DIR PKG_KOKKOS PKG_PLUGIN BUILD_MPI MPI_CXX_HEADER_DIR
           LAMMPS_SIZES KOKKOS_PREC KOKKOS_LAYOUT EXTERNAL_KOKKOS DOWNLOAD_KOKKOS Kokkos_DIR)
if(NOT lammps_PKG_KOKKOS OR NOT lammps_PKG_PLUGIN OR NOT lammps_KOKKOS_PREC)
  message(FATAL_ERROR "KMLIP_LAMMPS_BUILD must name a LAMMPS of 10 Sep 2025 or later, with PKG_KOKKOS and PKG_PLUGIN on. "
                      "For any other LAMMPS, build pair_style kmlip with KMLIP_LAMMPS_SOURCE.")
endif()

cmake_path(GET lammps_lammps_SOURCE_DIR PARENT_PATH KMLIP_LAMMPS_SOURCE)
set(KMLIP_LAMMPS_SIZES ${lammps_LAMMPS_SIZES})
if(NOT lammps_BUILD_MPI)
  set(KMLIP_LAMMPS_MPI "${KMLIP_LAMMPS_SOURCE}/src/STUBS")
elseif(lammps_MPI_CXX_HEADER_DIR AND NOT KMLIP_LAMMPS_MPI)
  set(KMLIP_LAMMPS_MPI "${lammps_MPI_CXX_HEADER_DIR}")
endif()

if(lammps_DOWNLOAD_KOKKOS)
  set(Kokkos_ROOT "${lammps_build}/kokkos_build-prefix")
elseif(lammps_EXTERNAL_KOKKOS)
  set(Kokkos_ROOT "${lammps_Kokkos_DIR}")
else()
  set(Kokkos_ROOT "${lammps_build}/lib/kokkos")
  # A Kokkos that was never installed cannot find its own scripts for nvcc.
  list(APPEND CMAKE_PROGRAM_PATH "${KMLIP_LAMMPS_SOURCE}/lib/kokkos/bin")
endif()
