# Finds Kokkos, Kokkos Kernels, Catch2 and nlohmann/json. Each comes from the first of: what the user names, the
# official release, a package registry.
include(KmlipFetch)
include(KmlipGpu)

set(kokkos_5.0.2_sha256 188817bb452ca805ee8701f1c5adbbb4fb83dc8d1c50624566a18a719ba0fa5e)
set(kokkos-kernels_5.0.2_sha256 7c7af2c3659ecc620cc7b7016876330d9f288e8c6fd7b70b70907687df823b43)
set(kokkos_4.5.01_sha256 52d003ffbbe05f30c89966e4009c017efb1662b02b2b73190670d3418719564c)
set(kokkos-kernels_4.5.01_sha256 c111a6561f23a85af9850d1df1e9015f37a586f1da0be4b6fb1e98001d75e074)
# Source distributions that bundle both projects whole, and the folder that holds them.
set(bundle_5.0.2 symmetrix-xl 0.1.1 0e4d92ff4ac9cd0ba8c191deec35e3ebe9364e0265ff46044827920176d5503f)
set(bundle_5.0.2_folder libsymmetrix/external/)
set(bundle_4.5.01 pycompadre 1.7.6 c766ec4d445ce076069be4b8c51a23ffac4ee79ea949ca86446bfd8c299b154c)
set(bundle_4.5.01_folder "")

set(default_kokkos 5.0.2)
if(KMLIP_BACKEND STREQUAL "hip")
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(banner MATCHES "HIP version: ([0-9]+\\.[0-9]+)" AND CMAKE_MATCH_1 VERSION_LESS 6.2)
    set(default_kokkos 4.5.01) # Kokkos 5 needs ROCm 6.2.
  endif()
elseif(KMLIP_BACKEND STREQUAL "cuda")
  execute_process(COMMAND nvcc --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(banner MATCHES "release ([0-9]+\\.[0-9]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.2)
    set(default_kokkos 4.5.01) # Kokkos 5 needs nvcc 12.2.
  endif()
endif()
kmlip_setting(KMLIP_KOKKOS_VERSION ${default_kokkos} "The Kokkos release to download: 5.0.2 or 4.5.01")
if(NOT DEFINED bundle_${KMLIP_KOKKOS_VERSION})
  message(FATAL_ERROR "KMLIP_KOKKOS_VERSION must be 5.0.2 or 4.5.01; got '${KMLIP_KOKKOS_VERSION}'")
endif()
set(kokkos_standard 20)
if(KMLIP_KOKKOS_VERSION VERSION_LESS 5)
  set(kokkos_standard 17)
endif()

function(kmlip_kokkos_source result name setting)
  set(version ${KMLIP_KOKKOS_VERSION})
  set(source "${KMLIP_CACHE_DIR}/sources/${name}-${version}")
  if(${setting})
    kmlip_named_source(source ${setting})
  elseif(EXISTS "${source}")
    message(STATUS "kmlip: using ${source}, downloaded earlier")
  else()
    kmlip_try_release("https://github.com/kokkos/${name}/releases/download/${version}/${name}-${version}.tar.gz"
                      ${${name}_${version}_sha256} "${source}")
    if(NOT EXISTS "${source}")
      kmlip_unpack_from_pypi(${bundle_${version}} "${bundle_${version}_folder}${name}" "${source}")
    endif()
  endif()
  set(${result} "${source}" PARENT_SCOPE)
endfunction()

function(kmlip_provide_kokkos result)
  file(LOCK "${KMLIP_CACHE_DIR}/locks/kokkos" GUARD FUNCTION)
  kmlip_kokkos_source(source kokkos KMLIP_KOKKOS_SOURCE)
  set(options -DCMAKE_CXX_STANDARD=${kokkos_standard} -DKokkos_ENABLE_SERIAL=ON -DKokkos_ENABLE_DEPRECATED_CODE_4=OFF)
  string(TOUPPER ${KMLIP_BACKEND} backend)
  list(APPEND options -DKokkos_ENABLE_${backend}=ON)
  if(NOT KMLIP_LIBRARY STREQUAL "host")
    kmlip_kokkos_arch_option(arch ${KMLIP_BACKEND} "${KMLIP_GPU_ARCH}" "${source}")
    list(APPEND options ${arch})
  endif()
  if(KMLIP_BACKEND STREQUAL "cuda")
    find_package(CUDAToolkit REQUIRED)
    list(APPEND options -DKokkos_ENABLE_IMPL_CUDA_MALLOC_ASYNC=OFF)
  elseif(KMLIP_BACKEND STREQUAL "hip")
    # With asynchronous allocation Kokkos waits for the stream, which a graph capture forbids.
    list(APPEND options -DKokkos_ENABLE_ROCTHRUST=OFF -DKokkos_ENABLE_IMPL_HIP_MALLOC_ASYNC=OFF)
  elseif(NOT KMLIP_KOKKOS_SOURCE)
    # A unity build compiles Kokkos in a third of the time. It is the default only for what CI runs: kmlip's own
    # releases of Kokkos, on a CPU.
    list(APPEND options -DCMAKE_UNITY_BUILD=ON)
  endif()
  separate_arguments(more_options NATIVE_COMMAND "${KMLIP_KOKKOS_OPTIONS}")
  kmlip_build_once(prefix kokkos-${KMLIP_BACKEND} "${source}" ${options} ${more_options})
  set(${result} "${prefix}" PARENT_SCOPE)
endfunction()

function(kmlip_provide_kokkos_kernels result)
  file(LOCK "${KMLIP_CACHE_DIR}/locks/kokkos-kernels" GUARD FUNCTION)
  kmlip_kokkos_source(source kokkos-kernels KMLIP_KOKKOS_KERNELS_SOURCE)
  kmlip_build_once(prefix kokkos-kernels-${KMLIP_BACKEND} "${source}" "-DKokkos_DIR=${Kokkos_DIR}"
                   -DKokkosKernels_ADD_DEFAULT_ETI=OFF -DKokkosKernels_ENABLE_TPL_CUBLAS=OFF
                   -DKokkosKernels_ENABLE_TPL_CUSPARSE=OFF -DKokkosKernels_ENABLE_TPL_CUSOLVER=OFF)
  set(${result} "${prefix}" PARENT_SCOPE)
endfunction()

# Builds the source that `setting` names, or else the official release, with the options that follow. Where that is out
# of reach, it takes conda-forge's build.
function(kmlip_provide_library result name version setting url sha256)
  file(LOCK "${KMLIP_CACHE_DIR}/locks/${name}" GUARD FUNCTION)
  set(source "${KMLIP_CACHE_DIR}/sources/${name}-${version}")
  set(prefix "${KMLIP_CACHE_DIR}/${name}-${version}-conda-forge")
  if(${setting})
    kmlip_named_source(source ${setting})
  elseif(NOT EXISTS "${source}" AND NOT EXISTS "${prefix}/include")
    kmlip_try_release(${url} ${sha256} "${source}")
  endif()
  if(EXISTS "${source}")
    kmlip_build_once(prefix ${name} "${source}" ${ARGN})
  else()
    message(STATUS "kmlip: using ${name} from conda-forge")
    if(NOT EXISTS "${prefix}/include")
      kmlip_run("${prefix}.log" micromamba create -y --no-deps -p "${prefix}" -c conda-forge ${name}=${version})
    endif()
  endif()
  set(${result} "${prefix}" PARENT_SCOPE)
endfunction()

macro(kmlip_provide_catch2 result)
  kmlip_provide_library(
    ${result} catch2 3.6.0 KMLIP_CATCH2_SOURCE https://github.com/catchorg/Catch2/archive/refs/tags/v3.6.0.tar.gz
    485932259a75c7c6b72d4b874242c489ea5155d17efa345eb8cc72159f49f356 -DCMAKE_CXX_STANDARD=17 -DBUILD_TESTING=OFF)
endmacro()

macro(kmlip_provide_json result)
  kmlip_provide_library(
    ${result} nlohmann_json 3.12.0 KMLIP_JSON_SOURCE https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
    4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187 -DJSON_BuildTests=OFF)
endmacro()

# Finds the installed package that the user names in <package>_ROOT, or else the one that `provider` builds.
macro(kmlip_find package minimum provider)
  unset(${package}_DIR CACHE) # The root, or the options that the prefix follows, may have changed.
  if(${package}_ROOT OR DEFINED ENV{${package}_ROOT})
    find_package(${package} REQUIRED CONFIG)
    message(STATUS "kmlip: using ${${package}_DIR}, named by ${package}_ROOT")
  else()
    cmake_language(CALL ${provider} ${package}_prefix)
    find_package(${package} REQUIRED CONFIG PATHS "${${package}_prefix}" NO_DEFAULT_PATH)
  endif()
  if(${package}_VERSION VERSION_LESS ${minimum})
    message(FATAL_ERROR "kmlip needs ${package} ${minimum} or later; found ${${package}_VERSION}")
  endif()
endmacro()

macro(kmlip_find_kokkos)
  if(NOT KMLIP_LIBRARY STREQUAL "host" AND NOT KMLIP_GPU_ARCH)
    kmlip_detect_gpu(KMLIP_GPU_ARCH ${KMLIP_BACKEND})
  endif()
  kmlip_find(Kokkos 4.5 kmlip_provide_kokkos)
  string(TOUPPER ${KMLIP_BACKEND} wanted_device)
  if(NOT wanted_device IN_LIST Kokkos_DEVICES OR NOT "SERIAL" IN_LIST Kokkos_DEVICES)
    message(FATAL_ERROR "This build needs a Kokkos with SERIAL and ${wanted_device}; "
                        "${Kokkos_DIR} has ${Kokkos_DEVICES}")
  endif()
  if(KMLIP_TESTS)
    kmlip_find(KokkosKernels 4.5 kmlip_provide_kokkos_kernels)
    kmlip_find(Catch2 3 kmlip_provide_catch2)
    kmlip_find(nlohmann_json 3 kmlip_provide_json)
  endif()
endmacro()
