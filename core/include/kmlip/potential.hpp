// Evaluates a trained HIP-NN or ANI model, or an ensemble of them, with no torch. It is the CMake component
// `potential`.
#pragma once

#include <Kokkos_Core.hpp>
#include <array>
#include <cstdint>
#include <filesystem>
#include <kmlip/detail/potential/evaluation.hpp>
#include <kmlip/detail/potential/packing.hpp>
#include <kmlip/potential/arrays.hpp>
#include <kmlip/potential/contents.hpp>
#include <kmlip/potential/file.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/systems.hpp>
#include <kmlip/views.hpp>
#include <string>
#include <type_traits>
#include <vector>

namespace kmlip {

/// Owns a model's weights and a workspace in the memory of `Space`, so destroy it before Kokkos::finalize. `Scalar` is
/// the precision of the network, whatever the file's is. Differences of positions, totals and reference energies are
/// always in float64.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
class Potential {
  static_assert(std::is_same_v<Scalar, float> || std::is_same_v<Scalar, double>);

 public:
  /// Throws std::invalid_argument, with the file's name, for a file that it cannot use.
  Potential(const Space& space, const std::filesystem::path& file, const Schedule& schedule = {})
      : Potential(space, read_model_file(file), schedule, file.string()) {}

  Potential(const Space& space, const ModelContents& contents, const Schedule& schedule = {},
            const std::string& name = "the model")
      : schedule_(schedule) {
    std::vector<std::byte> image;
    model_ = detail::pack_model<Scalar>(contents, name, image);
    weights_ = allocated(space, "kmlip::potential::weights", std::int64_t(image.size()));
    Kokkos::deep_copy(space, weights_, View<Kokkos::HostSpace, const std::byte*>(image.data(), image.size()));
    space.fence("kmlip::potential::weights");
  }

  // A copy would share the workspace.
  Potential(const Potential&) = delete;
  Potential& operator=(const Potential&) = delete;
  Potential(Potential&&) noexcept = default;
  Potential& operator=(Potential&&) noexcept = default;
  ~Potential() = default;

  const std::vector<std::int64_t>& elements() const { return model_.elements; }
  const std::string& energy_unit() const { return model_.energy_unit; }
  const std::string& length_unit() const { return model_.length_unit; }
  /// The sizes of those units, or NaN if they are unknown.
  double energy_in_ev() const { return model_.energy_in_ev; }
  double length_in_angstrom() const { return model_.length_in_angstrom; }
  /// How far the ghosts must reach, for any number of interactions.
  double cutoff() const { return model_.cutoff; }
  int n_members() const { return model_.n_members; }
  /// The most columns that the functions of `Ghosts` are given. With 0 they are never called, and may be left out.
  int exchange_width() const { return model_.exchange_width(); }
  std::int64_t workspace_bytes() const { return std::int64_t(workspaces_[0].size() + workspaces_[1].size()); }

  /// Sets how many atoms go through the dense layers at a time, which changes memory and speed but no bit of a result.
  /// The default, 0, chooses by the model and the backend.
  void set_chunk_size(std::int64_t n_atoms) {
    detail::expect_size("the chunk size", n_atoms);
    chunk_size_ = n_atoms;
  }

  /// Searches for the pairs and fills `results`. `numbers` holds the atomic numbers, with a negative one for padding.
  ///
  /// It fences `space` once, after counting the pairs, and throws std::invalid_argument there for bad input. Then it
  /// enqueues the rest and returns. It allocates only when its workspace must grow. Calls share that workspace, so they
  /// must use one instance, or have a fence between them.
  void evaluate(const Space& space, const Systems<Space, double>& systems, Argument<Space, const std::int64_t*> numbers,
                const PotentialResults<Space>& results, const Ghosts<Space, Scalar>& ghosts = {}) {
    const detail::Memory memory = [&](int which, std::int64_t bytes) {
      Bytes& workspace = workspaces_[which];
      if (detail::extent(workspace, 0) < bytes) {
        const bool is_first = workspace.size() == 0;
        if (!is_first) space.fence("kmlip::potential::grow");
        workspace = {};  // Freed first, so that the old and the new one need not fit together.
        workspace = allocated(space, "kmlip::potential::workspace", detail::with_headroom(bytes));
      }
      return workspace.data();
    };
    detail::evaluate(space, model_, weights_.data(), systems, numbers, results, ghosts, chunk_size_, memory, schedule_);
  }

 private:
  using Bytes = Kokkos::View<std::byte*, Kokkos::LayoutRight, typename Space::memory_space>;

  static Bytes allocated(const Space& space, const std::string& label, std::int64_t size) {
    return Bytes(Kokkos::view_alloc(space, Kokkos::WithoutInitializing, label), size);
  }

  Schedule schedule_;
  detail::PackedModel model_;
  Bytes weights_;
  std::array<Bytes, 2> workspaces_;
  std::int64_t chunk_size_ = 0;
};

}  // namespace kmlip
