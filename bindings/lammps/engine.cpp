// SPDX-License-Identifier: GPL-2.0-only
#include "engine.hpp"

#include <algorithm>
#include <kmlip/potential.hpp>

#include "lifetime.hpp"
#include "tile_table.hpp"

namespace kmlip::lammps {

using Space = Kokkos::DefaultExecutionSpace;

/// An array on the device with a copy on the host, which is pinned for a GPU. On a CPU they are one array.
template <class Element>
class Mirrored {
 public:
  Element* on_device() const { return device_.data(); }
  Element* on_host() const { return host_.data(); }

  /// The contents are lost if it grows.
  Mirrored& sized(std::int64_t size) {
    size_ = size;
    if (detail::extent(device_, 0) >= size) return *this;
    const auto uninitialised = Kokkos::view_alloc(Kokkos::WithoutInitializing, "kmlip::lammps");
    device_ = decltype(device_)(uninitialised, size + size / 8);
    if constexpr (is_one_array) {
      host_ = device_;
    } else {
      host_ = decltype(host_)(uninitialised, device_.size());
    }
    return *this;
  }

  void upload(const Space& space) const { copy(space, device_, host_); }
  /// The caller must fence before it reads.
  void download(const Space& space) const { copy(space, host_, device_); }

 private:
  static constexpr bool is_one_array = std::is_same_v<Space::memory_space, Kokkos::HostSpace>;
  using HostMemory = std::conditional_t<is_one_array, Kokkos::HostSpace, Kokkos::SharedHostPinnedSpace>;

  template <class Target, class Source>
  void copy(const Space& space, const Target& target, const Source& source) const {
    const Kokkos::pair<std::int64_t, std::int64_t> used(0, size_);
    if (!is_one_array && size_ > 0)
      Kokkos::deep_copy(space, Kokkos::subview(target, used), Kokkos::subview(source, used));
  }

  Kokkos::View<Element*, Space::memory_space> device_;
  Kokkos::View<Element*, HostMemory> host_;
  std::int64_t size_ = 0;
};

enum class Move : std::uint8_t { pack, set, add };

/// Moves one number between a row of features and the buffer. One list never holds a row twice.
template <class Scalar>
struct MoveRows {
  Move move;
  Scalar* rows;
  const int* list;
  int first, width;
  double* buffer;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto index = int(item / width);
    Scalar& entry = rows[detail::wide_product(list != nullptr ? list[index] : first + index, width) + item % width];
    if (move == Move::pack) {
      buffer[item] = entry;
    } else {
      entry = (move == Move::add ? entry : 0) + Scalar(buffer[item]);
    }
  }
};

template <class Scalar>
class EngineIn : public Engine {
 public:
  EngineIn(const ModelContents& contents, const std::string& path)
      : potential_(space_, contents, backend::built_schedule(), path),
        facts_{potential_.elements(),
               potential_.energy_in_ev(),
               potential_.length_in_angstrom(),
               potential_.cutoff(),
               potential_.n_members(),
               potential_.exchange_width(),
               "float" + std::to_string(8 * sizeof(Scalar)) + " on " + Space::name()} {}

  const ModelFacts& facts() const override { return facts_; }
  double workspace_bytes() const override { return double(potential_.workspace_bytes()); }

  StepResults evaluate(const Step& step) override {
    const std::int64_t n_atoms = step.n_atoms;
    double* const positions = positions_.sized(3 * n_atoms).on_host();
    std::int64_t* const numbers = numbers_.sized(n_atoms).on_host();
    for (std::int64_t k = 0; k < 3 * n_atoms; ++k) positions[k] = step.position_scale * step.positions[k];
    for (std::int64_t atom = 0; atom < n_atoms; ++atom) numbers[atom] = step.number_of_type[step.types[atom]];
    positions_.upload(space_);
    numbers_.upload(space_);

    // The results lie one after another, so that one copy brings them to the host.
    const std::int64_t sizes[] = {1,
                                  3 * n_atoms,
                                  step.with_atom_energies ? n_atoms : 0,
                                  step.with_virial ? 9 : 0,
                                  step.with_atom_virials ? 9 * n_atoms : 0,
                                  step.with_member_forces ? 3 * n_atoms * facts_.n_members : 0};
    std::int64_t starts[7] = {};
    for (int k = 0; k < 6; ++k) starts[k + 1] = starts[k] + sizes[k];
    double* const all = results_.sized(starts[6]).on_device();
    PotentialResults<Space> results{View<Space, double*>(all, 1)};
    results.forces = View<Space, double**>(all + starts[1], n_atoms, 3);
    if (step.with_atom_energies) results.atom_energies = View<Space, double*>(all + starts[2], n_atoms);
    if (step.with_virial) results.virials = View<Space, double***>(all + starts[3], 1, 3, 3);
    if (step.with_atom_virials) results.atom_virials = View<Space, double***>(all + starts[4], n_atoms, 3, 3);
    if (step.with_member_forces)
      results.member_forces = View<Space, double***>(all + starts[5], facts_.n_members, n_atoms, 3);

    const auto exchange = [&](const std::function<void()>& communicate) {
      return [&](const View<Space, Scalar**>& rows) {
        rows_ = rows;
        communicate();
      };
    };
    potential_.evaluate(space_, {View<Space, const double**>(positions_.on_device(), n_atoms, 3)},
                        View<Space, const std::int64_t*>(numbers_.on_device(), n_atoms), results,
                        {step.n_local, exchange(step.copy_to_ghosts), exchange(step.add_to_owners)});
    results_.download(space_);
    space_.fence("kmlip::lammps::results");
    double* const found = results_.on_host();
    return {*found, found + starts[1], found + starts[2], found + starts[3], found + starts[4], found + starts[5]};
  }

  int pack(const int* list, int first, int count, double* buffer) override {
    const int size = move_rows(Move::pack, list, first, count, nullptr);
    std::copy_n(buffer_.on_host(), size, buffer);
    return size;
  }
  int set(int first, int count, const double* buffer) override {
    return move_rows(Move::set, nullptr, first, count, buffer);
  }
  int add(const int* list, int count, const double* buffer) override {
    return move_rows(Move::add, list, 0, count, buffer);
  }

 private:
  int move_rows(Move move, const int* list, int first, int count, const double* source) {
    const auto width = int(rows_.extent(1));
    const std::int64_t size = detail::wide_product(count, width);
    detail::expect_size("the size of a message between ranks", size);
    buffer_.sized(size);
    if (list != nullptr) {
      std::copy_n(list, count, list_.sized(count).on_host());
      list_.upload(space_);
    }
    if (move != Move::pack) {
      std::copy_n(source, size, buffer_.on_host());
      buffer_.upload(space_);
    }
    detail::launch_range("kmlip::lammps::move_rows", space_, size,
                         MoveRows<Scalar>{move, rows_.data(), list != nullptr ? list_.on_device() : nullptr, first,
                                          width, buffer_.on_device()});
    if (move == Move::pack) buffer_.download(space_);
    space_.fence("kmlip::lammps::move_rows");  // The next call overwrites the arrays on the host.
    return int(size);
  }

  Space space_;
  Potential<Space, Scalar, backend::Schedule> potential_;
  ModelFacts facts_;
  View<Space, Scalar**> rows_;  // Those of the exchange that is under way.
  Mirrored<double> positions_, results_, buffer_;
  Mirrored<std::int64_t> numbers_;
  Mirrored<int> list_;
};

std::unique_ptr<Engine> Engine::open(const std::string& path, std::optional<bool> in_float64, int n_threads) {
  const ModelContents contents = read_model_file(path);
  backend::expect_kokkos_alive();
  // Kokkos gives each rank of a node another card, by the local rank that the launcher puts in the environment.
  if (!Kokkos::is_initialized())
    backend::start_kokkos(Kokkos::InitializationSettings().set_num_threads(n_threads), [] {});
  if (in_float64.value_or(contents.has_float64_weights)) return std::make_unique<EngineIn<double>>(contents, path);
  return std::make_unique<EngineIn<float>>(contents, path);
}

}  // namespace kmlip::lammps
