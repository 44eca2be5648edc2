// A host's way to the neighbours. The atoms of a bin share their candidates, so these are gathered once into
// columns, and each atom then screens them by whole vectors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/neighbors/cutoff_test.hpp>
#include <limits>
#include <random>

namespace kmlip::detail {

/// Consecutive slots of one bin: all centres, or all ghosts.
struct BinAtoms {
  static constexpr int limit = 256;
  int begin, size;

  /// Visits those that start in a team's share of the slots.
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

  /// The same, less the cohorts of ghosts, which receive no pairs.
  template <class Team, class Visit>
  static void for_each_of_centers(const SearchState& search, const Team& team, const Visit& visit) {
    for_each(search, team, [&](BinAtoms group) {
      if (!search.holds_ghost(group.begin)) visit(group);
    });
  }

  static bool continues_group(const SearchState& search, int slot) {
    const Bin* bins = search.work.bins;
    return std::memcmp(bins + slot, bins + slot - 1, sizeof(Bin)) == 0 &&
           (!search.has_ghosts() || search.holds_ghost(slot) == search.holds_ghost(slot - 1));
  }
};

/// Some of the candidates of a cohort, in the order of the pairs.
class Window {
 public:
  static constexpr int capacity = HitMask::capacity;

  /// Unless it `screens`, a window tells only who the candidates are.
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

  /// Calls visit(step, origin) for each run, where a candidate's place is the origin plus its slot.
  template <class Visit>
  void for_each_origin(const Visit& visit) const {
    for (int k = 0; k < size_; k += run(k).end - slot(k)) visit(run(k).step, k - slot(k));
  }

  /// Moves over the stencil, up to a step, and calls `visit` each time it is filled. `visit` may lower that step.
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

  /// The hits whose pair is listed with a centre first.
  HitMask received(const Center& center) const {
    if (center.is_ghost()) return {{}, divide_up(size_, HitMask::word_bits)};
    if (!search_.half) return within_cutoff(center);
    return within_cutoff(center).filtered([&](int k) { return center.is_first_in_half_list(run(k), slot(k)); });
  }

  /// The hits whose pair is listed with a centre second.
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

  /// It may write up to a vector more.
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
  int own_start_ = -BinAtoms::limit;  // Where the cohort itself starts among the candidates.
  float error_ = 0;
  // Seen from the cohort's first atom. Not cleared, since a window is made for every bin.
  alignas(64) float x_[capacity + block], y_[capacity + block], z_[capacity + block];
  std::int32_t slots_[capacity + block], run_indices_[capacity + block];
  Run runs_[most_runs];
};

/// A host kernel whose teams each take a share of the cohorts.
template <class Space, class Kernel>
void launch_per_bin(const char* label, const Space& space, const bool* only_if, const Kernel& kernel) {
  launch_solo_teams(label, space, space.concurrency(), OnlyIf<Kernel>{only_if, kernel});
}

/// Whether a sample of the atoms has too many pairs, which a CPU would take half a minute to count up to. An atom
/// weighs at most 1.5 times its share of the limit, so by Chernoff's bound a legal search reaches a mean of 1.35 shares
/// with a chance below 1e-8, even at the limit and with its pairs as unevenly spread as can be.
template <class Team>
bool is_sample_past_limit(const SearchState& search, const Team& team) {
  constexpr int n_samples = 128;
  const int stratum = search.n_slots() / n_samples;
  if (team.league_rank() > 0 || stratum < 8) return false;
  const std::int64_t cap = 3 * max_items / (2 * std::int64_t{search.n_slots()});
  std::int64_t slack = n_samples * cap / 10;
  std::minstd_rand random;  // Unseeded, so that the same input gives the same answer.
  for (int sample = 0; sample < n_samples && slack >= 0 && !search.faulted(); ++sample) {
    const int slot = sample * stratum + int(random() % stratum);
    const Bin& bin = search.work.bins[slot];
    const Grid& grid = search.grid_of(bin.system);
    const std::int32_t* const bucket = search.work.bucket_offsets + search.bucket_of(bin, grid);
    std::int64_t shortfall = cap;
    if (wide_product(bucket[1] - bucket[0], grid.stencil_size()) >= cap) {  // Or it is not worth a look.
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
        if (!keeps && !of_ghosts && peek(&summary->marks_lost) == 0) publish(&summary->marks_lost, 1);
        keeps = false;
      });
      for (int k = 0; k < group.size; ++k) Center(*this, group.begin + k).store_counts(0, n_received[k], n_sent[k]);
    });
  }
};

}  // namespace kmlip::detail
