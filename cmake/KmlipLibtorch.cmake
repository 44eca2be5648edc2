# Torch's own CMake package is not used: for a CUDA torch it demands a toolkit and changes the flags, even for a
# host-only build.
function(kmlip_import_libtorch root)
  add_library(kmlip::libtorch INTERFACE IMPORTED)
  target_include_directories(kmlip::libtorch INTERFACE "${root}/include" "${root}/include/torch/csrc/api/include")
  target_link_libraries(kmlip::libtorch INTERFACE "${root}/lib/libtorch_cpu.so" "${root}/lib/libc10.so")
endfunction()
