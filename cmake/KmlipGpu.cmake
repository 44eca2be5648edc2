# Names and detects GPU architectures.
include_guard()

# Sets `result` to the architecture of this machine's first GPU of a backend, or to "".
function(kmlip_detect_gpu result backend)
  set(${result} "" PARENT_SCOPE)
  if(backend STREQUAL "cuda")
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE report RESULT_VARIABLE failed ERROR_QUIET)
    if(NOT failed AND report MATCHES "^([0-9]+)\\.([0-9])")
      set(${result} "sm_${CMAKE_MATCH_1}${CMAKE_MATCH_2}" PARENT_SCOPE)
    endif()
  else()
    execute_process(COMMAND rocminfo OUTPUT_VARIABLE report RESULT_VARIABLE failed ERROR_QUIET)
    if(NOT failed AND report MATCHES "gfx[0-9a-f]+")
      set(${result} "${CMAKE_MATCH_0}" PARENT_SCOPE)
    endif()
  endif()
endfunction()

# Sets `result` to the Kokkos option for an architecture such as sm_90 or gfx90a.
function(kmlip_kokkos_arch_option result backend arch)
  set(nvidia VOLTA70 TURING75 AMPERE80 AMPERE86 AMPERE87 ADA89 HOPPER90 BLACKWELL100 BLACKWELL120)
  if(backend STREQUAL "cuda" AND arch MATCHES "^sm_([0-9]+)$")
    list(FILTER nvidia INCLUDE REGEX "[A-Z]${CMAKE_MATCH_1}$")
    set(name ${nvidia})
  elseif(backend STREQUAL "hip" AND arch MATCHES "^gfx[0-9a-f]+$")
    string(TOUPPER "AMD_${arch}" name)
  else()
    set(name "")
  endif()
  if(NOT name)
    message(FATAL_ERROR "KMLIP_GPU_ARCH must name a ${backend} architecture that Kokkos knows, such as sm_90 "
                        "for cuda or gfx90a for hip; got '${arch}'. It must be set where no GPU is visible.")
  endif()
  set(${result} "-DKokkos_ARCH_${name}=ON" PARENT_SCOPE)
endfunction()
