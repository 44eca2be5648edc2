// SPDX-License-Identifier: GPL-2.0-only
#include "pair_kmlip.hpp"

#include <atom.h>
#include <comm.h>
#include <error.h>
#include <force.h>
#include <memory.h>
#include <neigh_list.h>
#include <neighbor.h>
#include <update.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "symbols.hpp"

namespace kmlip::lammps {
namespace {

constexpr double kcal_per_mol_in_ev = 0.04336410390059322;

/// LAMMPS has no public way to ask whether `comm_modify group` limits the ghosts.
struct CommSettings : LAMMPS_NS::Comm {
  static bool limits_ghosts(const Comm& comm) { return comm.*(&CommSettings::bordergroup) != 0; }
};

/// Adds a (3, 3) virial to one in LAMMPS' order: xx, yy, zz, xy, xz, yz.
void add_virial(double* target, const double* matrix, double scale) {
  constexpr int rows[] = {0, 1, 2, 0, 0, 1};
  constexpr int columns[] = {0, 1, 2, 1, 2, 2};
  for (int k = 0; k < 6; ++k)
    target[k] += scale * (matrix[3 * rows[k] + columns[k]] + matrix[3 * columns[k] + rows[k]]) / 2;
}

}  // namespace

PairKmlip::PairKmlip(LAMMPS_NS::LAMMPS* lammps) : Pair(lammps) {
  single_enable = restartinfo = reinitflag = 0;
  one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
  centroidstressflag = LAMMPS_NS::CENTROID_NOTAVAIL;
}

PairKmlip::~PairKmlip() {
  memory->destroy(setflag);
  memory->destroy(cutsq);
}

void PairKmlip::refuse(const std::string& why) const { error->all(FLERR, "Pair style kmlip " + why); }

void PairKmlip::settings(int n_words, char** words) {
  const std::string_view word = n_words == 1 ? words[0] : "";
  if (n_words > 0 && word != "float32" && word != "float64") refuse("takes float32, float64 or no argument");
  in_float64_ = n_words > 0 ? std::optional(word == "float64") : std::nullopt;
  engine_.reset();  // LAMMPS keeps the style when the command is repeated, and the precision may have changed.
}

void PairKmlip::coeff(int n_words, char** words) {
  const int n_types = atom->ntypes;
  if (n_words != 3 + n_types || std::string_view(words[0]) != "*" || std::string_view(words[1]) != "*")
    refuse("needs pair_coeff * * FILE and an element or NULL for each of the " + std::to_string(n_types) +
           " atom types");
  const std::string_view units = update->unit_style;
  if (units != "metal" && units != "real") refuse("needs units metal or real; got " + std::string(units));
  if (allocated == 0) {
    memory->create(setflag, n_types + 1, n_types + 1, "pair:setflag");
    memory->create(cutsq, n_types + 1, n_types + 1, "pair:cutsq");
    allocated = 1;
  }
  open_on_all_ranks(words[2]);
  const ModelFacts& model = engine_->facts();
  energy_scale_ = model.energy_in_ev / (units == "real" ? kcal_per_mol_in_ev : 1);
  length_scale_ = model.length_in_angstrom;
  if (std::isnan(energy_scale_ * length_scale_)) refuse("needs a model with known units");

  number_of_type_.assign(1, -1);
  for (int type = 1; type <= n_types; ++type) number_of_type_.push_back(number_of(words[2 + type]));
  for (int one = 1; one <= n_types; ++one) {
    for (int other = one; other <= n_types; ++other)
      setflag[one][other] = number_of_type_[one] >= 0 && number_of_type_[other] >= 0 ? 1 : 0;
  }
  if (comm->me == 0) {
    LAMMPS_NS::utils::logmesg(lmp, "kmlip: " + std::string(words[2]) + " in " + model.description +
                                       ", with a cutoff of " + std::to_string(model.cutoff * length_scale_) + "\n");
  }
}

/// A file may be readable on some nodes only, so the ranks agree on the first one's error.
void PairKmlip::open_on_all_ranks(const std::string& path) {
  std::string failure;
  engine_.reset();
  try {
    engine_ = Engine::open(path, in_float64_, comm->nthreads);
  } catch (const std::exception& fault) {
    failure = fault.what();
  }
  int mine = engine_ ? comm->nprocs : comm->me;
  int first_to_fail = 0;
  MPI_Allreduce(&mine, &first_to_fail, 1, MPI_INT, MPI_MIN, world);
  if (first_to_fail == comm->nprocs) return;
  engine_.reset();
  auto length = int(failure.size());
  MPI_Bcast(&length, 1, MPI_INT, first_to_fail, world);
  failure.resize(length);
  MPI_Bcast(failure.data(), length, MPI_CHAR, first_to_fail, world);
  error->all(FLERR, failure);
}

std::int64_t PairKmlip::number_of(const std::string& symbol) const {
  if (symbol == "NULL") return -1;
  std::string known;
  for (const std::int64_t number : engine_->facts().elements) {
    if (symbol_of(number) == symbol) return number;
    known += " " + symbol_of(number);
  }
  refuse("has a model for" + known + "; got " + symbol);
}

void PairKmlip::init_style() {
  if (!engine_ || int(number_of_type_.size()) != atom->ntypes + 1) refuse("needs a pair_coeff command");
  if (force->newton_pair == 0) refuse("needs newton pair on");
  if (neighbor->nex_type + neighbor->nex_group + neighbor->nex_mol > 0 || neighbor->includegroup != 0)
    refuse("does its own search, and cannot follow neigh_modify exclude or include");
  if (CommSettings::limits_ghosts(*comm)) refuse("needs ghosts of all atoms, which comm_modify group prevents");
  // LAMMPS builds no list for this style, so a check at every step costs little, and no ghost can then be missed.
  if (neighbor->every != 1 || neighbor->delay != 0 || neighbor->build_once != 0)
    refuse("needs neigh_modify every 1 delay 0 once no, or a ghost could be missed");
  comm_forward = engine_->facts().exchange_width;
  comm_reverse = std::max(comm_forward, 3 * engine_->facts().n_members);
  if (force->pair == this) return;
  // LAMMPS sizes its buffers by the hybrid style, which took its sizes before the model was known.
  force->pair->comm_forward = std::max(force->pair->comm_forward, comm_forward);
  force->pair->comm_reverse = std::max(force->pair->comm_reverse, comm_reverse);
  // This list is never built. It only tells setup() which pairs of types the hybrid style has taken away.
  neighbor->add_request(this, LAMMPS_NS::NeighConst::REQ_OCCASIONAL);
}

double PairKmlip::init_one(int one_type, int other_type) {
  if (setflag[one_type][other_type] == 0) refuse("takes NULL only within a hybrid style");
  return engine_->facts().cutoff * length_scale_;
}

void PairKmlip::setup() {
  if (force->pair == this || list == nullptr || list->ijskip == nullptr) return;
  for (int one = 1; one <= atom->ntypes; ++one) {
    for (int other = one; other <= atom->ntypes; ++other) {
      if (setflag[one][other] != 0 && list->ijskip[one][other] != 0) {
        refuse("cannot leave out the pairs of types " + std::to_string(one) + " and " + std::to_string(other) +
               ". Use hybrid/overlay, or map a type to NULL");
      }
    }
  }
}

void PairKmlip::compute(int eflag, int vflag) {
  ev_init(eflag, vflag);
  const int width = engine_->facts().exchange_width;
  const int n_atoms = atom->nlocal + atom->nghost;
  const Step step{atom->nlocal,
                  n_atoms,
                  n_atoms > 0 ? atom->x[0] : nullptr,
                  1 / length_scale_,
                  atom->type,
                  number_of_type_.data(),
                  eflag_atom != 0,
                  vflag_global != 0,
                  vflag_atom != 0,
                  wants_spread_ != 0,
                  [&] { comm->forward_comm(this, width); },
                  [&] { comm->reverse_comm(this, width); }};
  // The other ranks may be waiting in an exchange, so only an abort can stop them.
  const auto abort = [&](const std::string& why) {
    error->one(FLERR, why + ", at step " + std::to_string(update->ntimestep));
  };
  StepResults found{};
  try {
    found = engine_->evaluate(step);
  } catch (const std::exception& fault) {
    const auto is_finite = [](double coordinate) { return std::isfinite(coordinate); };
    const auto index =
        (std::find_if_not(step.positions, step.positions + std::int64_t{3} * n_atoms, is_finite) - step.positions) / 3;
    if (index == n_atoms) abort(fault.what());
    abort("kmlip: the position of atom " + std::to_string(atom->tag_enable != 0 ? atom->tag[index] : index) +
          " is not finite");
  }
  if (!std::isfinite(found.energy)) abort("kmlip: the energy is not finite. Are two atoms in the same place?");
  add_results(found);
  spread_rows_.clear();
  if (wants_spread_ != 0) find_spread(found.member_forces);
}

void PairKmlip::add_results(const StepResults& found) {
  const double force_scale = energy_scale_ / length_scale_;
  for (std::int64_t k = 0; k < 3 * std::int64_t{atom->nlocal + atom->nghost}; ++k)
    atom->f[0][k] += force_scale * found.forces[k];
  if (eflag_global != 0) eng_vdwl += energy_scale_ * found.energy;
  if (vflag_global != 0) add_virial(virial, found.virial, energy_scale_);
  for (std::int64_t k = 0; k < atom->nlocal && eflag_atom != 0; ++k) eatom[k] += energy_scale_ * found.atom_energies[k];
  for (std::int64_t k = 0; k < atom->nlocal && vflag_atom != 0; ++k)
    add_virial(vatom[k], found.atom_virials + 9 * k, energy_scale_);
}

template <class Visit>
void PairKmlip::for_each_member_force(int index, const Visit& visit) {
  const std::int64_t n_atoms = atom->nlocal + atom->nghost;
  for (int k = 0; k < 3 * engine_->facts().n_members; ++k)
    visit(member_forces_[3 * (k / 3 * n_atoms + index) + k % 3], k % 3);
}

void PairKmlip::find_spread(double* member_forces) {
  const int n_members = engine_->facts().n_members;
  member_forces_ = member_forces;
  comm->reverse_comm(this, 3 * n_members);
  spread_.assign(3 * std::size_t(atom->nlocal), 0);
  for (int index = 0; index < atom->nlocal; ++index) {
    double* const row = spread_rows_.emplace_back(&spread_[3 * std::size_t(index)]);
    double means[3] = {};
    for_each_member_force(index, [&](double value, int axis) { means[axis] += value / n_members; });
    for_each_member_force(index,
                          [&](double value, int axis) { row[axis] += std::pow(value - means[axis], 2) / n_members; });
    for (int axis = 0; axis < 3; ++axis) row[axis] = energy_scale_ / length_scale_ * std::sqrt(row[axis]);
  }
  member_forces_ = nullptr;
}

int PairKmlip::pack_forward_comm(int count, int* atoms, double* buffer, int /*crosses_boundary*/, int* /*shift*/) {
  return engine_->pack(atoms, 0, count, buffer);
}

void PairKmlip::unpack_forward_comm(int count, int first, double* buffer) { engine_->set(first, count, buffer); }

int PairKmlip::pack_reverse_comm(int count, int first, double* buffer) {
  if (member_forces_ == nullptr) return engine_->pack(nullptr, first, count, buffer);
  int size = 0;
  for (int k = 0; k < count; ++k)
    for_each_member_force(first + k, [&](double value, int /*axis*/) { buffer[size++] = value; });
  return size;
}

void PairKmlip::unpack_reverse_comm(int count, int* atoms, double* buffer) {
  if (member_forces_ == nullptr) {
    engine_->add(atoms, count, buffer);
    return;
  }
  for (int k = 0; k < count; ++k)
    for_each_member_force(atoms[k], [&](double& value, int /*axis*/) { value += *buffer++; });
}

void* PairKmlip::extract(const char* name, int& n_axes) {
  n_axes = 0;
  return std::string_view(name) == "forces_spread_flag" ? &wants_spread_ : nullptr;
}

void* PairKmlip::extract_peratom(const char* name, int& n_columns) {
  n_columns = 3;
  return std::string_view(name) == "forces_spread" && !spread_rows_.empty() ? spread_rows_.data() : nullptr;
}

double PairKmlip::memory_usage() { return Pair::memory_usage() + (engine_ ? engine_->workspace_bytes() : 0); }

void* new_pair_style(void* lammps) { return new PairKmlip(static_cast<LAMMPS_NS::LAMMPS*>(lammps)); }

}  // namespace kmlip::lammps
