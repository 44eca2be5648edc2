// The CPU form of the count stage, and the Window that the later CPU stages also use. The atoms of a bin have the same
// candidates, so these are gathered once into contiguous arrays, and each atom then tests them with SIMD instructions.
#pragma once

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/relaxed_atomics.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/neighbors/cutoff_test.hpp>
#include <kmlip/detail/neighbors/hit_masks_cpu.hpp>
#include <kmlip/status.hpp>
#include <limits>
#include <random>

namespace kmlip::detail {

/// A group of up to `limit` consecutive slots in one bin. Its atoms are either all centres or all ghosts.
struct BinAtoms {
  static constexpr int limit = 256;
  int begin, size;

  /// Calls visit(group) for each group that starts in the team's share of the slots.
  template <class Team, class Visit>
  static void for_each(const SearchState& search, const Team& team, const Visit& visit) {
    const int n_slots = search.n_slots();
    const auto next_start = [&](int slot) {
      while (slot < n_slots && slot % limit != 0 && continues_group(search, slot)) ++slot;
      return slot;
    };
    const int end = start_of_share(team, team.league_rank() + 1, n_slots);
    for (int begin = next_start(start_of_share(team, team.league_rank(), n_slots)); begin < end;) {
      const int next = next_start(begin + 1);
      visit(BinAtoms{begin, next - begin});
      begin = next;
    }
  }

  /// Like for_each, but skips the groups of ghosts, which receive no pairs.
  template <class Team, class Visit>
  static void for_each_of_centers(const SearchState& search, const Team& team, const Visit& visit) {
    for_each(search, team, [&](BinAtoms group) {
      if (!search.holds_ghost(group.begin)) visit(group);
    });
  }

  /// Whether a slot has the same bin as the slot before it, and both hold centres or both hold ghosts.
  static bool continues_group(const SearchState& search, int slot) {
    const Bin* bins = search.work.bins;
    return std::memcmp(bins + slot, bins + slot - 1, sizeof(Bin)) == 0 &&
           (!search.has_ghosts() || search.holds_ghost(slot) == search.holds_ghost(slot - 1));
  }
};

/// A buffer for up to `capacity` candidates of a BinAtoms group, in the order in which their pairs are listed. A
/// stencil with more candidates fills it several times.
class Window {
 public:
  static constexpr int capacity = HitMask::capacity;

  /// Without `tests_distances` the window gathers only the candidates' slots and runs, and not their positions.
  Window(const SearchState& search, BinAtoms group, bool tests_distances = true)
      : search_(search),
        tests_distances_(tests_distances),
        columns_(search.work.scaled_positions, search.atoms.n_atoms),
        group_(group),
        stencil_{search, search.grid_of(search.work.bins[group.begin].system), search.work.bins[group.begin],
                 columns_[group.begin]} {}

  const Grid& grid() const { return stencil_.grid; }
  int size() const { return size_; }
  const Run& run(int candidate) const { return runs_[run_indices_[candidate]]; }
  int slot(int candidate) const { return slots_[candidate]; }

  bool has_shifted_run() const {
    return std::any_of(runs_, runs_ + n_runs_, [](const Run& run) { return run.is_shifted(); });
  }

  /// Calls visit(step, origin) for each run. A candidate's index in the window is `origin` plus its slot.
  template <class Visit>
  void for_each_origin(const Visit& visit) const {
    for (int k = 0; k < size_; k += run(k).end - slot(k)) visit(run(k).step, k - slot(k));
  }

  /// Walks the stencil up to and including `last_step`, and calls visit() whenever the window is full and once more for
  /// any remainder. `visit` may end the walk early by lowering the variable that `last_step` refers to.
  template <class Visit>
  void slide(const Visit& visit, const int& last_step = max_items) {
    const auto flush = [&] {
      for (int k = size_; k < size_ + block; k += lanes) {
        for (float* column : {x_, y_, z_}) Floats::store(column + k, Floats::Vector{} + far);
      }
      visit();
      size_ = n_runs_ = 0;
      error_ = 0;
      own_start_ = -BinAtoms::limit;
    };
    stencil_.for_each_run(0, search_.holds_ghost(group_.begin), [&](const Run& run) {
      for (int begin = run.begin; begin < run.end && run.step <= last_step;) {
        const int length = smaller(run.end - begin, capacity - size_);
        append(run, begin, length);
        begin += length;
        if (size_ == capacity || n_runs_ == most_runs) flush();
      }
    });
    if (size_ > 0) flush();
  }

  /// The candidates within the cutoff of one atom of the group, other than that atom itself.
  HitMask within_cutoff(const Center& center) const {
    const ScaledPosition own = columns_[center.slot];
    const float x = own.x - stencil_.center.x;
    const float y = own.y - stencil_.center.y;
    const float z = own.z - stencil_.center.z;
    const float float32_margin =
        float32_margin_of(error_ + float32_relative_error * (Kokkos::abs(x) + Kokkos::abs(y) + Kokkos::abs(z)));
    const auto squares = [&](int k) {
      const auto along_x = Floats::load(x_ + k) - x;
      const auto along_y = Floats::load(y_ + k) - y;
      const auto along_z = Floats::load(z_ + k) - z;
      return along_x * along_x + along_y * along_y + along_z * along_z;
    };
    const float inner = 1 - float32_margin;
    const float outer = 1 + float32_margin;
    Mask uncertain{};
    HitMask hits = mask_where([&](int k) {
      const auto square = squares(k);
      uncertain |= ~((square < inner) | (square > outer));
      return square < inner;
    });
    if (Floats::or_of_lanes(uncertain) != 0) {
      mask_where([&](int k) { return ~((squares(k) < inner) | (squares(k) > outer)); }).for_each([&](int k) {
        const bool hit = k < size_ && columns_.tags[slot(k)] == run(k).center.tag &&
                         center.passes_float64_test(grid(), run(k), slot(k));
        hits.set(k, hit);
      });
    }
    const int itself = own_start_ + (center.slot - group_.begin);
    if (itself >= 0 && itself < size_) hits.clear(itself);
    return hits;
  }

  /// The hits whose pair is listed with `center` as `first`.
  HitMask received(const Center& center) const {
    if (center.is_ghost()) return {{}, divide_up(size_, HitMask::word_bits)};
    if (!search_.half) return within_cutoff(center);
    return within_cutoff(center).filtered([&](int k) { return center.is_first_in_half_list(run(k), slot(k)); });
  }

  /// The hits whose pair is listed with `center` as `second`.
  HitMask sent(const Center& center) const {
    if (!search_.counts_senders()) return within_cutoff(center);
    return within_cutoff(center).filtered([&](int k) { return center.sends(run(k), slot(k)); });
  }

 private:
  static constexpr int lanes = simd_bytes / int{sizeof(float)};
  static constexpr int block = 32;
  static constexpr int most_runs = 64;
  static constexpr float far = std::numeric_limits<float>::infinity();
  using Floats = Simd<float, lanes>;
  using Mask = Floats::Mask;

  /// Appends `length` candidates of a run, from the slot `begin` on. A candidate with the wrong tag is moved to
  /// infinity. Whole SIMD vectors are stored, so it may write up to one vector past the new end.
  void append(const Run& run, int begin, int length) {
    const ScaledPosition center = run.center;
    const int start = size_;
    const int run_index = n_runs_++;
    for (int done = 0; done < length; done += lanes) {
      const Mask slots = Floats::lane_numbers() + (begin + done);
      const Mask run_indices = Mask{} + run_index;
      std::memcpy(slots_ + start + done, &slots, sizeof slots);
      std::memcpy(run_indices_ + start + done, &run_indices, sizeof run_indices);
      if (!tests_distances_) {
        for (int k = 0; k < lanes; k += 4) __builtin_prefetch(search_.work.sorted_atoms + begin + done + k);
        continue;
      }
      const std::int64_t from = std::int64_t{begin} + done;
      Mask tags;
      std::memcpy(&tags, columns_.tags + from, sizeof tags);
      const auto x = Floats::load(columns_.x + from) - center.x;
      Floats::store(x_ + start + done, tags == std::int32_t(center.tag) ? x : Floats::Vector{} + far);
      Floats::store(y_ + start + done, Floats::load(columns_.y + from) - center.y);
      Floats::store(z_ + start + done, Floats::load(columns_.z + from) - center.z);
    }
    const bool at_home = !run.is_shifted() && center.tag == stencil_.home.tag();
    if (at_home && begin < group_.begin + group_.size && group_.begin < begin + length) {
      own_start_ = start + group_.begin - begin;
    }
    runs_[run_index] = run;
    error_ = larger(error_, run.error);
    size_ += length;
  }

  /// Collects a bit for each candidate. compare(k) returns a SIMD mask for the candidates from k on.
  template <class Compare>
  __attribute__((always_inline)) HitMask mask_where(const Compare& compare) const {
    const auto bits_from = [&](int first) {
      Mask bits{};
      for (int k = 0; k < block; k += lanes) bits |= compare(first + k) & (Mask{} + 1) << (Floats::lane_numbers() + k);
      return std::uint64_t{std::uint32_t(Floats::or_of_lanes(bits))};
    };
    HitMask mask;
    mask.n_words = 0;
    for (int first = 0; first < size_; first += HitMask::word_bits) {
      mask.words[mask.n_words++] = bits_from(first) | (first + block < size_ ? bits_from(first + block) << block : 0);
    }
    return mask;
  }

  const SearchState& search_;
  bool tests_distances_;
  ScaledPositionColumns columns_;
  BinAtoms group_;
  Stencil stencil_;
  int size_ = 0;
  int n_runs_ = 0;
  int own_start_ = -BinAtoms::limit;  // The index of the group's first atom among the candidates.
  float error_ = 0;                   // The largest error bound of the runs.
  // The candidates' positions relative to the group's first atom. These arrays are left uninitialised, because a window
  // is constructed for every bin.
  alignas(64) float x_[capacity + block], y_[capacity + block], z_[capacity + block];
  std::int32_t slots_[capacity + block], run_indices_[capacity + block];
  Run runs_[most_runs];
};

/// Launches a CPU kernel with one SoloTeam per thread. Most such kernels call BinAtoms::for_each to take their share.
template <class Space, class Kernel>
void launch_per_bin(const char* label, const Space& space, const bool* only_if, const Kernel& kernel) {
  launch_solo_teams(label, space, space.concurrency(), OnlyIf<Kernel>{only_if, kernel});
}

/// Estimates from a sample of the atoms whether the search has too many pairs, because a CPU would take half a minute
/// to count up to the limit. Only the first team samples.
///
/// Call the limit divided by the number of atoms a share. Each sampled atom's count is capped at 1.5 shares, and the
/// search is refused if the mean reaches 1.35 shares. By the Chernoff bound, that happens to a legal search with a
/// probability below 1e-8, even if it is at the limit and its pairs are spread as unevenly as possible.
template <class Team>
bool is_sample_past_limit(const SearchState& search, const Team& team) {
  constexpr int n_samples = 128;
  const int stratum = search.n_slots() / n_samples;
  if (team.league_rank() > 0 || stratum < 8) return false;
  const std::int64_t cap = 3 * max_items / (2 * std::int64_t{search.n_slots()});
  std::int64_t slack = n_samples * cap / 10;  // How far the sum of the counts may still fall short of the caps.
  std::minstd_rand random;                    // The default seed makes the same input give the same answer.
  for (int sample = 0; sample < n_samples && slack >= 0 && !search.faulted(); ++sample) {
    const int slot = sample * stratum + int(random() % stratum);
    const Bin& bin = search.work.bins[slot];
    const Grid& grid = search.grid_of(bin.system);
    const std::int32_t* const bucket = search.work.bucket_offsets + search.bucket_of(bin, grid);
    std::int64_t shortfall = cap;
    // If the size of its bucket suggests fewer than `cap` candidates, the atom is taken to have no pairs.
    if (wide_product(bucket[1] - bucket[0], grid.stencil_size()) >= cap) {
      Window window(search, {slot, 1});
      int last_step = max_items;
      window.slide(
          [&] {
            shortfall -= window.received(Center(search, slot)).count();
            if (shortfall <= 0) last_step = -1;
          },
          last_step);
    }
    slack -= larger<std::int64_t>(shortfall, 0);
  }
  return slack >= 0 && !search.faulted();
}

/// Counts the pairs of each atom, and keeps the hit masks. If any centre's mask cannot be kept, it sets a flag in the
/// summary, and the write stage tests all distances again.
struct CountInWindows : SearchState {
  template <class Team>
  void operator()(const Team& team) const {
    if (is_sample_past_limit(*this, team)) report(too_many_pairs, work.bins[0].system);
    const KeptHitMasks kept(work.kept_hits, atoms.n_atoms);
    BinAtoms::for_each(*this, team, [&](BinAtoms group) {
      const bool of_ghosts = holds_ghost(group.begin);
      if (faulted() || (of_ghosts && !counts_senders())) return;
      std::int64_t n_received[BinAtoms::limit];
      std::int64_t n_sent[BinAtoms::limit];
      for (int k = 0; k < group.size; ++k) n_received[k] = n_sent[k] = 0;
      Window window(*this, group);
      bool keeps = !of_ghosts && window.grid().stencil_size() == KeptHitMasks::n_steps;
      window.slide([&] {
        for (int k = 0; k < group.size; ++k) {
          const Center center(*this, group.begin + k);
          const HitMask received = window.received(center);
          n_received[k] += received.count();
          if (counts_senders()) n_sent[k] += window.sent(center).count();
          if (keeps) kept.store(center.slot, received, by_second);
        }
        if (keeps && by_second) {
          window.for_each_origin([&](int step, int origin) {
            for (int k = 0; k < group.size; ++k) kept.store_origin(group.begin + k, step, origin);
          });
        }
        if (!keeps && !of_ghosts && relaxed_load(&summary->hit_masks_lost) == 0)
          relaxed_store(&summary->hit_masks_lost, 1);
        keeps = false;
      });
      for (int k = 0; k < group.size; ++k) Center(*this, group.begin + k).store_counts(0, n_received[k], n_sent[k]);
    });
  }
};

}  // namespace kmlip::detail
