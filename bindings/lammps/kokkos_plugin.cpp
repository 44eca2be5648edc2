// The plugin for LAMMPS' KOKKOS package, with pair_style kmlip/kk. It runs on LAMMPS' own Kokkos, and on the default
// instance as LAMMPS does, so its kernels need no fence among those of LAMMPS.
// SPDX-License-Identifier: GPL-2.0-only
#include <atom_kokkos.h>
#include <atom_masks.h>
#include <kokkos.h>
#include <kokkos_base.h>
#include <library.h>

#include <sstream>
#include <stdexcept>

#include "pair_kmlip.hpp"
#include "plugin.hpp"

namespace kmlip::lammps {

using AtomRange = Kokkos::RangePolicy<LMPDeviceType, Kokkos::IndexType<std::int64_t>>;

struct ReadAtom {
  DAT::t_kkfloat_1d_3_lr positions;
  DAT::t_int_1d types;
  const std::int64_t* number_of_type;
  double position_scale;
  StepInputs inputs;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    for (int axis = 0; axis < 3; ++axis) inputs.positions[3 * atom + axis] = position_scale * positions(atom, axis);
    inputs.numbers[atom] = number_of_type[types(atom)];
  }
};

struct AddForce {
  DAT::t_kkacc_1d_3 totals;
  const double* forces;
  double scale;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    for (int axis = 0; axis < 3; ++axis) totals(atom, axis) += KK_ACC_FLOAT(scale * forces[3 * atom + axis]);
  }
};

/// Where LAMMPS exchanges through the host, as with `comm_style tiled`, it calls the base class' functions instead.
class PairKmlipKokkos : public PairKmlip, public LAMMPS_NS::KokkosBase {
 public:
  explicit PairKmlipKokkos(LAMMPS_NS::LAMMPS* lammps) : PairKmlip(lammps, Place::device) {
    if (lmp->kokkos == nullptr) refuse("comes from the plugin for the KOKKOS package, which needs -k on");
    expect_same_release();
    kokkosable = reverse_comm_device = 1;
    execution_space = LAMMPS_NS::Device;
    datamask_read = X_MASK | F_MASK | TYPE_MASK | ENERGY_MASK | VIRIAL_MASK;
    datamask_modify = F_MASK | ENERGY_MASK | VIRIAL_MASK;
  }

  void init_style() override {
    PairKmlip::init_style();
    const Kokkos::View<const std::int64_t*, Kokkos::HostSpace> on_host(number_of_type().data(),
                                                                       number_of_type().size());
    number_of_type_on_device_ = decltype(number_of_type_on_device_)("kmlip::lammps::number_of_type", on_host.size());
    Kokkos::deep_copy(number_of_type_on_device_, on_host);
  }

  int pack_forward_comm_kokkos(int count, DAT::tdual_int_1d atoms, DAT::tdual_double_1d& buffer,
                               int /*crosses_boundary*/, int* /*shift*/) override {
    return transfer(Move::pack, atoms.view_device().data(), 0, count, buffer);
  }
  void unpack_forward_comm_kokkos(int count, int first, DAT::tdual_double_1d& buffer) override {
    transfer(Move::set, nullptr, first, count, buffer);
  }
  int pack_reverse_comm_kokkos(int count, int first, DAT::tdual_double_1d& buffer) override {
    return transfer(Move::pack, nullptr, first, count, buffer);
  }
  void unpack_reverse_comm_kokkos(int count, DAT::tdual_int_1d atoms, DAT::tdual_double_1d& buffer) override {
    transfer(Move::add, atoms.view_device().data(), 0, count, buffer);
  }

 private:
  void read_atoms(const StepInputs& inputs, double position_scale) override {
    atomKK->sync(execution_space, datamask_read);
    Kokkos::parallel_for("kmlip::lammps::read_atoms", all_atoms(),
                         ReadAtom{atomKK->k_x.view_device(), atomKK->k_type.view_device(),
                                  number_of_type_on_device_.data(), position_scale, inputs});
  }

  void add_forces(const double* forces, double scale) override {
    Kokkos::parallel_for("kmlip::lammps::add_forces", all_atoms(), AddForce{atomKK->k_f.view_device(), forces, scale});
    atomKK->modified(execution_space, datamask_modify);
  }

  void bring_atoms_to_host() override { atomKK->sync(LAMMPS_NS::Host, X_MASK | TAG_MASK); }

  AtomRange all_atoms() const { return {0, n_atoms()}; }

  int transfer(Move move, const int* list, int first, int count, const DAT::tdual_double_1d& buffer) {
    return engine().transfer({Place::device, move, list, first, count, buffer.view_device().data()});
  }

  /// A Kokkos names its release only once it runs, which is too late for `register_styles`.
  void expect_same_release() const {
    const std::string built = std::to_string(KOKKOS_VERSION_MAJOR) + "." + std::to_string(KOKKOS_VERSION_MINOR) + "." +
                              std::to_string(KOKKOS_VERSION_PATCH);
    std::ostringstream running;
    Kokkos::print_configuration(running);
    if (running.str().find("Kokkos Version: " + built + "\n") == std::string::npos)
      refuse("was built for Kokkos " + built + ", and this LAMMPS has another. Name its build in KMLIP_LAMMPS_BUILD");
  }

  Kokkos::View<std::int64_t*, LMPDeviceType> number_of_type_on_device_;
};

void register_styles(const AddStyle& add) {
  // These settings change the types of LAMMPS' views.
  const std::pair<const char*, const char*> settings[] = {
      {"api", KMLIP_BACKEND_NAME}, {"precision", KMLIP_LAMMPS_PRECISION}, {"layout", KMLIP_LAMMPS_LAYOUT}};
  for (const auto& [name, built] : settings) {
    if (lammps_config_accelerator("KOKKOS", name, built) == 0) {
      throw std::runtime_error("kmlip's plugin was built for a KOKKOS package whose " + std::string(name) + " is " +
                               built + ". Build it again with this LAMMPS' build in KMLIP_LAMMPS_BUILD.");
    }
  }
  const auto create = [](void* lammps) -> void* {
    return static_cast<LAMMPS_NS::Pair*>(new PairKmlipKokkos(static_cast<LAMMPS_NS::LAMMPS*>(lammps)));
  };
  add("kmlip/kk", create);
  // A hybrid style finds its parts by their names without the suffix.
  add("kmlip", create);
}

}  // namespace kmlip::lammps
