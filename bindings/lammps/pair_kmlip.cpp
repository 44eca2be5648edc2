// SPDX-License-Identifier: GPL-2.0-only
#include "pair_kmlip.hpp"

#include <atom.h>
#include <comm.h>
#include <domain.h>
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

PairKmlip::PairKmlip(LAMMPS_NS::LAMMPS* lammps, Place place) : Pair(lammps), place_(place) {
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
    known.append(" ").append(symbol_of(number));
  }
  refuse("has a model for" + known + "; got " + symbol);
}

void PairKmlip::init_style() {
  if (!engine_ || int(number_of_type_.size()) != atom->ntypes + 1) refuse("needs a pair_coeff command");
  if (force->newton_pair == 0)
    refuse("needs newton pair on" + std::string(lmp->kokkos != nullptr ? ": -pk kokkos newton on neigh half" : ""));
  if (neighbor->nex_type + neighbor->nex_group + neighbor->nex_mol > 0 || neighbor->includegroup != 0)
    refuse("does its own search, and cannot follow neigh_modify exclude or include");
  if (CommSettings::limits_ghosts(*comm)) refuse("needs ghosts of all atoms, which comm_modify group prevents");
  // LAMMPS builds no list for this style, so a check at every step costs little, and no ghost can then be missed.
  if (neighbor->every != 1 || neighbor->delay != 0 || neighbor->build_once != 0)
    refuse("needs neigh_modify every 1 delay 0 once no, or a ghost could be missed");
  comm_forward = engine_->facts().exchange_width;
  comm_reverse = std::max(comm_forward, 3);  // A spread adds up the forces of one member at a time.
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

/// With one rank, every ghost is an image of a local atom. The search finds those itself, so nothing is exchanged.
std::optional<Box> PairKmlip::whole_box() const {
  if (uses_ghosts()) return std::nullopt;
  const auto tilt = [&](double factor) { return domain->triclinic != 0 ? factor : 0; };
  Box box{{domain->xprd, 0, 0, tilt(domain->xy), domain->yprd, 0, tilt(domain->xz), tilt(domain->yz), domain->zprd},
          {domain->xperiodic != 0, domain->yperiodic != 0, domain->zperiodic != 0 && domain->dimension == 3}};
  for (double& entry : box.cell) entry /= length_scale_;
  return box;
}

int PairKmlip::n_atoms() const { return atom->nlocal + (uses_ghosts() ? atom->nghost : 0); }

bool PairKmlip::uses_ghosts() const { return comm->nprocs > 1; }

void PairKmlip::compute(int eflag, int vflag) {
  ev_init(eflag, vflag);
  const Step step{place_,
                  atom->nlocal,
                  n_atoms(),
                  whole_box(),
                  eflag_atom != 0,
                  vflag_global != 0,
                  vflag_atom != 0,
                  wants_spread_ != 0,
                  [&](int width) { comm->forward_comm(this, width); },
                  [&](int width) { comm->reverse_comm(this, width); }};
  StepResults found{};
  try {
    read_atoms(engine_->inputs(place_, step.n_atoms), 1 / length_scale_);
    found = engine_->evaluate(step);
  } catch (const std::exception& fault) {
    abort_step(fault.what());
  }
  if (!std::isfinite(found.energy)) abort_step("kmlip: the energy is not finite. Are two atoms in the same place?");
  add_forces(found.forces, energy_scale_ / length_scale_);
  add_energies_and_virials(found);
  spread_rows_.clear();
  if (wants_spread_ != 0) find_spread(found.member_forces);
}

/// The other ranks may be waiting in an exchange, so only an abort can stop them. The evaluator knows an atom only by
/// its place on this rank, so a position that is not finite is named here by its ID.
void PairKmlip::abort_step(const std::string& why) {
  const std::string when = ", at step " + std::to_string(update->ntimestep);
  bring_atoms_to_host();
  const auto is_finite = [](double coordinate) { return std::isfinite(coordinate); };
  for (int index = 0; index < atom->nlocal + atom->nghost; ++index) {
    if (std::all_of(atom->x[index], atom->x[index] + 3, is_finite)) continue;
    const auto id = atom->tag_enable != 0 ? atom->tag[index] : index;
    error->one(FLERR, "kmlip: the position of atom " + std::to_string(id) + " is not finite" + when);
  }
  error->one(FLERR, why + when);
}

void PairKmlip::read_atoms(const StepInputs& inputs, double position_scale) {
  const std::int64_t count = n_atoms();
  for (std::int64_t k = 0; k < 3 * count; ++k) inputs.positions[k] = position_scale * atom->x[0][k];
  for (std::int64_t k = 0; k < count; ++k) inputs.numbers[k] = number_of_type_[atom->type[k]];
}

void PairKmlip::add_forces(const double* forces, double scale) {
  const std::int64_t count = n_atoms();
  for (std::int64_t k = 0; k < 3 * count; ++k) atom->f[0][k] += scale * forces[k];
}

void PairKmlip::add_energies_and_virials(const StepResults& found) {
  if (eflag_global != 0) eng_vdwl += energy_scale_ * found.energy;
  if (vflag_global != 0) add_virial(virial, found.virial, energy_scale_);
  for (std::int64_t k = 0; k < atom->nlocal && eflag_atom != 0; ++k) eatom[k] += energy_scale_ * found.atom_energies[k];
  for (std::int64_t k = 0; k < atom->nlocal && vflag_atom != 0; ++k)
    add_virial(vatom[k], found.atom_virials + 9 * k, energy_scale_);
}

void PairKmlip::find_spread(const double* member_forces) {
  const int n_members = engine_->facts().n_members;
  const std::int64_t stride = 3 * std::int64_t{n_atoms()};
  spread_.resize(3 * std::size_t(atom->nlocal));
  for (std::int64_t k = 0; k < 3 * std::int64_t{atom->nlocal}; ++k) {
    double mean = 0;
    double variance = 0;
    for (int member = 0; member < n_members; ++member) mean += member_forces[stride * member + k] / n_members;
    for (int member = 0; member < n_members; ++member)
      variance += std::pow(member_forces[stride * member + k] - mean, 2) / n_members;
    spread_[k] = energy_scale_ / length_scale_ * std::sqrt(variance);
    if (k % 3 == 0) spread_rows_.push_back(&spread_[k]);
  }
}

int PairKmlip::pack_forward_comm(int count, int* atoms, double* buffer, int /*crosses_boundary*/, int* /*shift*/) {
  return engine_->transfer({Place::host, Move::pack, atoms, 0, count, buffer});
}

void PairKmlip::unpack_forward_comm(int count, int first, double* buffer) {
  engine_->transfer({Place::host, Move::set, nullptr, first, count, buffer});
}

int PairKmlip::pack_reverse_comm(int count, int first, double* buffer) {
  return engine_->transfer({Place::host, Move::pack, nullptr, first, count, buffer});
}

void PairKmlip::unpack_reverse_comm(int count, int* atoms, double* buffer) {
  engine_->transfer({Place::host, Move::add, atoms, 0, count, buffer});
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

}  // namespace kmlip::lammps
