cmake_minimum_required(VERSION 3.25)
project(embedded_atoms LANGUAGES CXX)

find_package(Kokkos REQUIRED)
find_package(kmlip REQUIRED COMPONENTS core)

add_executable(embedded_atoms embedded_atoms.cpp)
target_link_libraries(embedded_atoms PRIVATE kmlip::core)
