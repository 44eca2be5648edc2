# Opens the backend libraries at run time. It needs neither Kokkos nor torch.
add_library(kmlip_loader STATIC loader.cpp)
target_compile_features(kmlip_loader PRIVATE cxx_std_17)
target_link_libraries(kmlip_loader PUBLIC kmlip_backend_interface PRIVATE ${CMAKE_DL_LIBS})

# The macros that the CPU library is compiled with tell which instructions it may use.
separate_arguments(host_flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
if(NOT KMLIP_HOST_ARCH STREQUAL "none")
  list(APPEND host_flags -march=${KMLIP_HOST_ARCH})
endif()
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" ${host_flags} -dM -E -x c++ /dev/null OUTPUT_VARIABLE host_macros
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "__[A-Z0-9_]+__ 1\n" host_macros "${host_macros}")
list(SORT host_macros)
string(REGEX REPLACE " 1\n;?" "," host_macros "${host_macros}")
target_compile_definitions(kmlip_loader PRIVATE KMLIP_DEVICE_LIBRARY="${KMLIP_DEVICE_LIBRARY}"
                                                KMLIP_DEVICE_ARCH="${device_arch}" KMLIP_HOST_MACROS="${host_macros}")
