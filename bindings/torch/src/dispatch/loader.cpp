#include "dispatch/loader.hpp"

#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "dispatch/instruction_sets.hpp"

namespace kmlip::ops {
namespace {

// GNU OpenMP hangs in a forked child once the parent has used it, so a child runs Serial.
const pid_t loading_process = getpid();

std::filesystem::path find_own_folder() {
  Dl_info self{};
  dladdr(&loading_process, &self);
  return std::filesystem::absolute(self.dli_fname).parent_path();
}

const std::filesystem::path own_folder = find_own_folder();  // Now, before the program can change directory.

void* open_library(const std::string& name) {
  const std::string path = own_folder / ("libkmlip_" + name + ".so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  TORCH_CHECK(library != nullptr, "kmlip cannot load its ", name, " library: ", dlerror());
  return library;
}

/// Checks the CPU first, because even the code that runs when the library is opened may use its instructions.
void* open_host_library() {
  const std::string missing = missing_instruction_sets(KMLIP_HOST_MACROS);
  TORCH_CHECK(missing.empty(), "kmlip was built for ", missing,
              ", which this CPU lacks. Build it again here, or with KMLIP_HOST_ARCH naming the oldest CPU that will "
              "run it: ",
              backend::rebuild_command);
  return open_library("host");
}

void* library_for(bool on_gpu) {
  if (!on_gpu) {
    static void* const host = open_host_library();
    return host;
  }
  TORCH_CHECK(
      std::string_view(KMLIP_DEVICE_LIBRARY) != "none",
      "kmlip was built for the CPU alone but got a GPU tensor. Build it again where the GPU and its compiler are "
      "visible, or with KMLIP_GPU_ARCH set to such as sm_90 or gfx90a: ",
      backend::rebuild_command);
  static void* const gpu = open_library(KMLIP_DEVICE_LIBRARY);
  return gpu;
}

backend::Launch launch_on(c10::Device device) {
  if (device.is_cpu()) {
    const bool serial = at::in_parallel_region() || getpid() != loading_process;
    return {nullptr, 0, serial ? 1 : at::get_num_threads()};
  }
  return {c10::impl::VirtualGuardImpl(device.type()).getStream(device).native_handle(), device.index(), 0};
}

}  // namespace

void* backend_symbol(bool on_gpu, const char* name) {
  void* symbol = dlsym(library_for(on_gpu), name);
  TORCH_CHECK(symbol != nullptr, "kmlip's libraries come from different builds: ", name, " is missing");
  return symbol;
}

Target::Target(c10::Device device) : device_(device), guard_(device), launch_(launch_on(device)) {}

void Target::expect_to_read(const char* what) const {
  TORCH_CHECK(
      !table<backend::Runtime>().is_capturing(launch_), what,
      " reads from the device, which a graph cannot capture. Build the index before the capture, or use the form "
      "that reads nothing: max_pairs for a search, check=False for the rest.");
}

}  // namespace kmlip::ops
