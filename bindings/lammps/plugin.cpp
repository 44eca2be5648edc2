// Registers the pair styles, once it is sure that this is the LAMMPS that the plugin was built for. Another one would
// load it with no more than a note, and then misread its objects.
// SPDX-License-Identifier: GPL-2.0-only
#include "plugin.hpp"

#include <library.h>
#include <lmptype.h>
#include <mpi.h>
#include <utils.h>
#include <version.h>

#include <stdexcept>
#include <string>

namespace kmlip::lammps {
namespace {

/// What LAMMPS' loader reads. Its header is not among those that LAMMPS installs.
struct PluginRecord {
  const char *version, *kind, *name, *description, *author;
  void* (*create)(void* lammps);
  void* library;
};

#if defined(OPEN_MPI)
constexpr const char* built_mpi = "Open MPI";
#elif defined(MPI_STUBS)
constexpr const char* built_mpi = "no MPI";
#else
constexpr const char* built_mpi = "MPICH or a relative";
#endif

/// It makes the one call of MPI that takes no handle, and so is safe with any header.
std::string running_mpi() {
  std::string text(1 << 16, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  if (text.find("Open MPI") != std::string::npos) return "Open MPI";
  return text.find("STUBS") != std::string::npos ? "no MPI" : "MPICH or a relative";
}

int built_version() {
  const int date = LAMMPS_NS::utils::date2num(LAMMPS_VERSION);
#ifdef LAMMPS_UPDATE
  // LAMMPS numbers a development version one above the release before it.
  if (std::string(LAMMPS_UPDATE) == "Development") return date + 1;
#endif
  return date;
}

/// It uses LAMMPS' C interface and a standard exception, since even its class for errors may differ.
void expect_same_build(void* lammps) {
  const auto expect = [](const std::string& built, const std::string& running, const std::string& cure) {
    if (built != running) {
      throw std::runtime_error("kmlip's plugin was built for " + built + ", but this LAMMPS has " + running +
                               ". Build it again with " + cure + ".");
    }
  };
  expect("version " + std::to_string(built_version()), "version " + std::to_string(lammps_version(lammps)),
         "this LAMMPS' source in KMLIP_LAMMPS_SOURCE");
  const auto sizes = [](std::size_t id_bytes) { return std::string(id_bytes == 8 ? "bigbig" : "smallbig"); };
  const std::string running_sizes = sizes(lammps_extract_setting(lammps, "tagint"));
  expect(sizes(sizeof(LAMMPS_NS::tagint)), running_sizes, "KMLIP_LAMMPS_SIZES=" + running_sizes);
  expect(built_mpi, running_mpi(), "the folder of this LAMMPS' mpi.h in KMLIP_LAMMPS_MPI");
}

}  // namespace

extern "C" void lammpsplugin_init(void* lammps, void* library, void* register_style) {
  expect_same_build(lammps);
  register_styles([&](const char* name, void* (*create)(void*)) {
    PluginRecord record{LAMMPS_VERSION,      "pair", name,   "HIP-NN and ANI models from kmlip export",
                        "The kmlip project", create, library};
    reinterpret_cast<void (*)(PluginRecord*, void*)>(register_style)(&record, lammps);
  });
}

}  // namespace kmlip::lammps
