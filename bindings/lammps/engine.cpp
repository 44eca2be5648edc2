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
  Element* on(Place place) const { return place == Place::host ? on_host() : on_device(); }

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

  void upload(const Space& space) const { copy(space, device_, host_, size_); }
  /// Copies the first `count` elements. The caller must fence before it reads them.
  void download(const Space& space, std::int64_t count) const { copy(space, host_, device_, count); }

 private:
  static constexpr bool is_one_array = std::is_same_v<Space::memory_space, Kokkos::HostSpace>;
  using HostMemory = std::conditional_t<is_one_array, Kokkos::HostSpace, Kokkos::SharedHostPinnedSpace>;

  template <class Target, class Source>
  static void copy(const Space& space, const Target& target, const Source& source, std::int64_t count) {
    const Kokkos::pair<std::int64_t, std::int64_t> used(0, count);
    if (!is_one_array && count > 0)
      Kokkos::deep_copy(space, Kokkos::subview(target, used), Kokkos::subview(source, used));
  }

  Kokkos::View<Element*, Space::memory_space> device_;
  Kokkos::View<Element*, HostMemory> host_;
  std::int64_t size_ = 0;
};

/// Moves rows to or from the buffer. One list never holds a row twice. A work item takes one number on a GPU, and a
/// whole row on a CPU, which can then vectorise it.
template <class Number>
struct MoveRows {
  static constexpr bool by_row = Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;

  Transfer transfer;
  Number* rows;
  int width;

  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const auto index = int(by_row ? item : item / width);
    const auto first = int(by_row ? 0 : item % width);
    const int end = by_row ? width : first + 1;
    const int atom = transfer.list != nullptr ? transfer.list[index] : transfer.first + index;
    Number* const row = rows + detail::wide_product(atom, width);
    double* const packed = transfer.buffer + detail::wide_product(index, width);
    for (int k = first; k < end && transfer.move == Move::pack; ++k) packed[k] = row[k];
    for (int k = first; k < end && transfer.move == Move::set; ++k) row[k] = Number(packed[k]);
    for (int k = first; k < end && transfer.move == Move::add; ++k) row[k] += Number(packed[k]);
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

  StepInputs inputs(Place place, int n_atoms) override {
    return {positions_.sized(3 * std::int64_t{n_atoms}).on(place), numbers_.sized(n_atoms).on(place)};
  }

  StepResults evaluate(const Step& step) override {
    const std::int64_t n_atoms = step.n_atoms;
    if (step.place == Place::host) {
      positions_.upload(space_);
      numbers_.upload(space_);
    }

    // The results lie one after another, so that one copy brings them to the host. The forces, which may stay on the
    // device, come last.
    const int n_members = step.with_member_forces ? facts_.n_members : 0;
    const std::int64_t sizes[] = {1,
                                  step.with_atom_energies ? n_atoms : 0,
                                  step.with_virial ? 9 : 0,
                                  step.with_atom_virials ? 9 * n_atoms : 0,
                                  3 * n_atoms * n_members,
                                  3 * n_atoms};
    std::int64_t starts[7] = {};
    for (int k = 0; k < 6; ++k) starts[k + 1] = starts[k] + sizes[k];
    double* const all = results_.sized(starts[6]).on_device();
    PotentialResults<Space> results{View<Space, double*>(all, 1)};
    if (step.with_atom_energies) results.atom_energies = View<Space, double*>(all + starts[1], n_atoms);
    if (step.with_virial) results.virials = View<Space, double***>(all + starts[2], 1, 3, 3);
    if (step.with_atom_virials) results.atom_virials = View<Space, double***>(all + starts[3], n_atoms, 3, 3);
    if (n_members > 0) results.member_forces = View<Space, double***>(all + starts[4], n_members, n_atoms, 3);
    results.forces = View<Space, double**>(all + starts[5], n_atoms, 3);

    const auto of_features = [this](const std::function<void(int)>& communicate) {
      return [this, &communicate](const View<Space, Scalar**>& rows) {
        exchange(rows.data(), int(rows.extent(1)), communicate);
      };
    };
    Systems<Space, double> systems{View<Space, const double**>(positions_.on_device(), n_atoms, 3)};
    Ghosts<Space, Scalar> ghosts;
    if (step.box) {
      std::copy(step.box->cell.begin(), step.box->cell.end(), cell_.sized(9).on_host());
      cell_.upload(space_);
      systems.cells = View<Space, const double***>(cell_.on_device(), 1, 3, 3);
      systems.axes = step.box->is_periodic;
    } else {
      ghosts = {step.n_local, of_features(step.copy_to_ghosts), of_features(step.add_to_owners)};
    }
    potential_.evaluate(space_, systems, View<Space, const std::int64_t*>(numbers_.on_device(), n_atoms), results,
                        ghosts);
    for (int member = 0; member < n_members && !step.box; ++member)
      exchange(all + starts[4] + 3 * n_atoms * member, 3, step.add_to_owners);
    results_.download(space_, starts[step.place == Place::host ? 6 : 5]);
    space_.fence("kmlip::lammps::results");
    const double* const found = results_.on_host();
    return {
        *found,           results_.on(step.place) + starts[5], found + starts[1], found + starts[2], found + starts[3],
        found + starts[4]};
  }

  int transfer(const Transfer& transfer) override {
    const std::int64_t size = detail::wide_product(transfer.count, width_);
    detail::expect_size("the size of a message between ranks", size);
    if (transfer.place == Place::host) {
      transfer_through_host(transfer, size);
    } else {
      move_rows_(transfer, size);
    }
    return int(size);
  }

 private:
  template <class Number>
  void exchange(Number* rows, int width, const std::function<void(int)>& communicate) {
    width_ = width;
    move_rows_ = [this, rows](const Transfer& transfer, std::int64_t size) {
      detail::launch_range("kmlip::lammps::move_rows", space_, MoveRows<Number>::by_row ? transfer.count : size,
                           MoveRows<Number>{transfer, rows, width_});
    };
    communicate(width);
  }

  void transfer_through_host(const Transfer& on_host, std::int64_t size) {
    Transfer on_device = on_host;
    on_device.buffer = buffer_.sized(size).on_device();
    if (on_host.list != nullptr) {
      std::copy_n(on_host.list, on_host.count, list_.sized(on_host.count).on_host());
      list_.upload(space_);
      on_device.list = list_.on_device();
    }
    const bool is_packing = on_host.move == Move::pack;
    if (!is_packing) {
      std::copy_n(on_host.buffer, size, buffer_.on_host());
      buffer_.upload(space_);
    }
    move_rows_(on_device, size);
    if (is_packing) buffer_.download(space_, size);
    space_.fence("kmlip::lammps::move_rows");  // The next call overwrites the arrays on the host.
    if (is_packing) std::copy_n(buffer_.on_host(), size, on_host.buffer);
  }

  Space space_;
  Potential<Space, Scalar, backend::Schedule> potential_;
  ModelFacts facts_;
  // These two belong to the exchange that is under way.
  int width_ = 0;
  std::function<void(const Transfer&, std::int64_t size)> move_rows_;
  Mirrored<double> positions_, cell_, results_, buffer_;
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
