# Finds the torch of the Python interpreter, and decides which GPU library goes with it.
include(KmlipGpu)
include(KmlipLibtorch)
find_package(Python REQUIRED COMPONENTS Interpreter)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import torch; print(torch.__path__[0], torch.__version__, \
int(torch.compiled_with_cxx11_abi()), 'hip' if torch.version.hip else 'cuda' if torch.version.cuda else 'none', \
torch.version.hip or torch.version.cuda, sep=';')"
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_VARIABLE torch_error)
if(failed)
  message(FATAL_ERROR "${torch_error}\nkmlip is built against the torch that will run it, and ${Python_EXECUTABLE} "
                      "cannot import one. Install torch and scikit-build-core, then use "
                      "pip install --no-build-isolation.")
endif()
list(POP_FRONT torch_facts torch_root KMLIP_TORCH_VERSION torch_abi torch_device torch_device_version)
if(KMLIP_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "kmlip needs torch 2.11 or later; ${Python_EXECUTABLE} has ${KMLIP_TORCH_VERSION}")
endif()
if(NOT torch_abi)
  message(FATAL_ERROR "kmlip needs a torch built with the C++11 ABI of libstdc++, as the official ones are")
endif()

kmlip_import_libtorch("${torch_root}")

set(KMLIP_DEVICE_LIBRARY ${KMLIP_DEVICE})
if(KMLIP_DEVICE STREQUAL "auto")
  set(KMLIP_DEVICE_LIBRARY ${torch_device})
elseif(NOT KMLIP_DEVICE MATCHES "^(none|${torch_device})$")
  message(FATAL_ERROR "KMLIP_DEVICE is ${KMLIP_DEVICE}, but torch ${KMLIP_TORCH_VERSION} was not built for that")
endif()

if(NOT KMLIP_DEVICE_LIBRARY STREQUAL "none")
  set(device_arch "${KMLIP_GPU_ARCH}")
  if(NOT device_arch)
    kmlip_detect_gpu(device_arch ${KMLIP_DEVICE_LIBRARY})
  endif()
  set(compiler_of_cuda nvcc)
  set(compiler_of_hip hipcc)
  set(compiler_name ${compiler_of_${KMLIP_DEVICE_LIBRARY}})
  find_program(device_compiler ${compiler_name} HINTS ENV CUDA_HOME ENV ROCM_PATH PATHS /usr/local/cuda /opt/rocm
               PATH_SUFFIXES bin NO_CACHE)
  if(KMLIP_DEVICE STREQUAL "auto" AND NOT device_arch)
    set(KMLIP_DEVICE_LIBRARY none)
  elseif(NOT device_compiler AND KMLIP_DEVICE STREQUAL "auto" AND NOT KMLIP_GPU_ARCH)
    message(WARNING "kmlip: there is a ${device_arch} GPU but no ${compiler_name}, so this build is for the CPU alone")
    set(KMLIP_DEVICE_LIBRARY none)
  elseif(NOT device_compiler)
    message(FATAL_ERROR "A ${KMLIP_DEVICE_LIBRARY} build needs ${compiler_name} on the PATH")
  endif()
endif()
message(STATUS "kmlip: torch ${KMLIP_TORCH_VERSION}, GPU library: ${KMLIP_DEVICE_LIBRARY} ${device_arch}")
