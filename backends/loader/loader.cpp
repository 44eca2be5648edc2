#include <dlfcn.h>

#include <filesystem>
#include <kmlip/backend/loader.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

#include "instruction_sets.hpp"

namespace kmlip::backend {

const char* const device_library = KMLIP_DEVICE_LIBRARY;
const char* const device_architecture = KMLIP_DEVICE_ARCH;

namespace {

std::filesystem::path find_own_folder() {
  Dl_info self{};
  dladdr(&device_library, &self);
  return std::filesystem::absolute(self.dli_fname).parent_path();
}

const std::filesystem::path own_folder = find_own_folder();  // Found now, before the program can change directory.

void* open_library(const std::string& name) {
  const std::string path = own_folder / ("libkmlip_" + name + ".so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error("kmlip cannot load its " + name + " library: " + dlerror());
  return library;
}

/// Checks the CPU first, because even the code that runs when the library is opened may use its instructions.
void* open_cpu_library() {
  const std::string missing = missing_instruction_sets(KMLIP_HOST_MACROS);
  if (!missing.empty()) {
    throw std::runtime_error(
        "kmlip was built for " + missing +
        ", which this CPU lacks. Build it again here, or with KMLIP_HOST_ARCH naming the oldest CPU "
        "that will run it: " +
        rebuild_command);
  }
  return open_library("host");
}

void* open_gpu_library() {
  if (std::string_view(device_library) == "none") {
    throw std::runtime_error(
        std::string(
            "kmlip was built for the CPU alone but got a GPU tensor. Build it again where the GPU "
            "and its compiler are visible, or with KMLIP_GPU_ARCH set to an architecture such as sm_90 or gfx90a: ") +
        rebuild_command);
  }
  return open_library(device_library);
}

void* library_for(bool on_gpu) {
  if (!on_gpu) {
    static void* const cpu = open_cpu_library();
    return cpu;
  }
  static void* const gpu = open_gpu_library();
  return gpu;
}

}  // namespace

void* find_symbol(bool on_gpu, const char* name) {
  void* symbol = dlsym(library_for(on_gpu), name);
  if (symbol == nullptr)
    throw std::runtime_error(std::string("kmlip's libraries come from different builds: ") + name + " is missing");
  return symbol;
}

}  // namespace kmlip::backend
