// pair_style kmlip, which docs/lammps.md describes. kmlip/kk derives from it.
// SPDX-License-Identifier: GPL-2.0-only
#pragma once

#include <pair.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine.hpp"

namespace kmlip::lammps {

class PairKmlip : public LAMMPS_NS::Pair {
 public:
  explicit PairKmlip(LAMMPS_NS::LAMMPS* lammps, Place place = Place::host);
  ~PairKmlip() override;
  PairKmlip(const PairKmlip&) = delete;
  PairKmlip& operator=(const PairKmlip&) = delete;

  void settings(int n_words, char** words) override;
  void coeff(int n_words, char** words) override;
  void init_style() override;
  double init_one(int one_type, int other_type) override;
  void setup() override;
  void compute(int eflag, int vflag) override;
  double memory_usage() override;

  int pack_forward_comm(int count, int* atoms, double* buffer, int crosses_boundary, int* shift) override;
  void unpack_forward_comm(int count, int first, double* buffer) override;
  int pack_reverse_comm(int count, int first, double* buffer) override;
  void unpack_reverse_comm(int count, int* atoms, double* buffer) override;

  void* extract(const char* name, int& n_axes) override;
  void* extract_peratom(const char* name, int& n_columns) override;

 protected:
  // These three reach LAMMPS' atoms, wherever the style keeps them.
  virtual void read_atoms(const StepInputs& inputs, double position_scale);
  virtual void add_forces(const double* forces, double scale);
  virtual void bring_atoms_to_host() {}

  [[noreturn]] void refuse(const std::string& why) const;
  /// The atoms that the model is given, which come first among those of LAMMPS.
  int n_atoms() const;
  bool uses_ghosts() const;
  Engine& engine() const { return *engine_; }
  const std::vector<std::int64_t>& number_of_type() const { return number_of_type_; }

 private:
  std::optional<Box> whole_box() const;
  void open_on_all_ranks(const std::string& path);
  std::int64_t number_of(const std::string& symbol) const;
  [[noreturn]] void abort_step(const std::string& why);
  void add_energies_and_virials(const StepResults& found);
  void find_spread(const double* member_forces);

  Place place_;
  std::optional<bool> in_float64_;
  std::unique_ptr<Engine> engine_;
  std::vector<std::int64_t> number_of_type_;
  double energy_scale_ = 1, length_scale_ = 1;  // From the model's units to LAMMPS'.

  int wants_spread_ = 0;  // `fix pair` sets this for the steps on which it reads the spread.
  std::vector<double> spread_;
  std::vector<double*> spread_rows_;  // Empty unless this step has a spread.
};

}  // namespace kmlip::lammps
