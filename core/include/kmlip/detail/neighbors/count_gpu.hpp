// The GPU form of the count stage, and the HitFinder that the later GPU stages also use. Each thread tests the
// candidates in one part of one atom's stencil.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/neighbors/cutoff_test.hpp>

namespace kmlip::detail {

/// Calls visit(k) for each set bit k, from the lowest up.
template <class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_bit(std::uint32_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(Kokkos::Experimental::countr_zero_builtin(bits));
}

/// Tests one chunk of candidates in float32.
struct Float32Test {
  std::uint32_t inside = 0;  // A bit for each candidate. Bits beyond the chunk's length are arbitrary.
  bool is_certain = true;    // False if any candidate is too close to the cutoff, or NaN.

  /// The squared distance in cutoffs, less 1, which is negative within the cutoff. It is huge if the tags differ.
  KOKKOS_FORCEINLINE_FUNCTION static float excess(ScaledPosition other, const ScaledPosition& center) {
    const float x = other.x - center.x;
    const float y = other.y - center.y;
    const float z = other.z - center.z;
    return z * z + (y * y + (x * x + (other.tag == center.tag ? -1 : 0x1p100F)));
  }

  KOKKOS_FORCEINLINE_FUNCTION Float32Test(const ScaledPosition* positions, int length, const ScaledPosition& center,
                                          float float32_margin) {
    constexpr int in_flight = 4;
    // The loop runs backwards, so that a single instruction can shift each sign bit into the mask.
    for (const ScaledPosition* batch = positions + ((length - 1) & -in_flight); batch >= positions;
         batch -= in_flight) {
      for (int k = in_flight - 1; k >= 0; --k) {
        const float value = excess(batch[k], center);
        inside = inside << 1 | Kokkos::bit_cast<std::uint32_t>(value) >> 31;
        is_certain &= Kokkos::abs(value) > float32_margin;
      }
    }
  }
};

/// Finds the hits in one part of one atom's stencil.
struct HitFinder : Center {
  int part;
  Stencil stencil;

  KOKKOS_FORCEINLINE_FUNCTION HitFinder(const SearchState& state, int center_slot, int stencil_part)
      : Center(state, center_slot),
        part(stencil_part),
        stencil{state, state.grid_of(state.work.bins[center_slot].system), state.work.bins[center_slot],
                state.work.scaled_positions[center_slot]} {}

  /// Calls visit(run, begin) for each chunk of candidates, where `begin` is the chunk's first slot.
  template <bool MayBeGhost, class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_chunk(const Visit& visit) const {
    stencil.for_each_run(part, MayBeGhost && is_ghost(), [&](const Run& run) {
      for (int left = run.end - run.begin; left > 0; left -= chunk_size) visit(run, run.end - left);
    });
  }

  /// The word in which the count keeps the hits of a chunk. Adjacent threads have adjacent words, so their accesses
  /// coalesce.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t& kept(int chunk) const {
    return search.work.kept_hits[wide_product(part * search.kept_per_part + chunk, search.atoms.n_atoms) + slot];
  }

  /// For the stages after the count: calls visit(run, begin, hits) for each chunk, with a mask of the pairs that the
  /// atom receives. It uses the masks that the count kept, and tests any further chunks again.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_received(const Visit& visit) const {
    int chunk = 0;
    std::uint32_t next = kept(0);
    for_each_chunk<false>([&](const Run& run, int begin) {
      const std::uint32_t hits = chunk < search.kept_per_part ? next : received(run, begin, within_cutoff(run, begin));
      chunk = smaller(chunk + 1, search.kept_per_part);
      if (chunk < search.kept_per_part) next = kept(chunk);
      visit(run, begin, hits);
    });
  }

  /// A mask of the candidates within the cutoff in the chunk that starts at the slot `begin`, other than the atom
  /// itself.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t within_cutoff(const Run& run, int begin) const {
    const int length = smaller(chunk_size, run.end - begin);
    const ScaledPosition* positions = search.work.scaled_positions + begin;
    const float float32_margin = float32_margin_of(run.error);
    const Float32Test test(positions, length, run.center, float32_margin);
    std::uint32_t wanted = ~0U >> (chunk_size - length);
    if (!run.is_shifted() && slot >= begin && slot - begin < length) wanted &= ~(1U << (slot - begin));
    std::uint32_t hits = test.inside & wanted;
    for_each_bit(test.is_certain ? 0 : wanted, [&](int k) {
      const float excess = Float32Test::excess(positions[k], run.center);
      const bool hit = Kokkos::abs(excess) > float32_margin
                           ? excess < 0
                           : positions[k].tag == run.center.tag && passes_float64_test(stencil.grid, run, begin + k);
      hits = (hits & ~(1U << k)) | std::uint32_t{hit} << k;
    });
    return hits;
  }

  /// The hits whose pair is listed with this atom as `first`.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t received(const Run& run, int begin, std::uint32_t hits) const {
    if (is_ghost()) return 0;
    if (!search.half) return hits;
    return filtered(begin, hits, [&](int other) { return is_first_in_half_list(run, other); });
  }

  /// The hits whose pair is listed with this atom as `second`.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t sent(const Run& run, int begin, std::uint32_t hits) const {
    return filtered(begin, hits, [&](int other) { return sends(run, other); });
  }

 private:
  template <class Keep>
  KOKKOS_FORCEINLINE_FUNCTION static std::uint32_t filtered(int begin, std::uint32_t hits, const Keep& keep) {
    std::uint32_t result = 0;
    for (std::uint32_t left = hits; left != 0;) {
      // Four hits are handled at a time, so that their loads overlap. Spare turns repeat the first hit.
      for (int turn = 0; turn < 4; ++turn, left &= left - 1) {
        const int k = Kokkos::Experimental::countr_zero_builtin(left != 0 ? left : hits);
        result |= std::uint32_t{keep(begin + k)} << k;
      }
    }
    return result;
  }
};

/// Maps a work item to a slot and a part of its stencil. Each 32 consecutive items take the same part of 32 consecutive
/// slots, so the threads of a warp share many of their candidates.
struct SlotPart {
  static constexpr int tile = 32;
  std::int64_t slot;
  int part;

  static std::int64_t count(const SearchState& search) {
    return round_up(std::int64_t{search.atoms.n_atoms}, tile) * search.n_parts;
  }

  KOKKOS_FORCEINLINE_FUNCTION SlotPart(const SearchState& search, std::int64_t item) {
    const auto group = std::uint32_t(item / tile);
    const std::uint32_t index = search.n_parts == 3 ? group / 3 : group / 9;
    slot = std::int64_t{index} * tile + item % tile;
    part = int(group - index * search.n_parts);
  }
};

/// Runs a kernel on every SlotPart. Kernel<true> is for searches in which ghosts walk their stencils to find the pairs
/// that they send. It is compiled separately, so that its code does not take registers from the usual Kernel<false>.
template <template <bool> class Kernel, class Schedule, class Space, class State>
void launch_by_parts(const char* label, const Space& space, const bool* only_if, const State& state) {
  const auto run = [&](auto kernel) {
    launch_range<RegisterCap<Schedule::thread_limit, Schedule::count_resident>>(
        label, space, SlotPart::count(state), OnlyIf<decltype(kernel)>{only_if, kernel});
  };
  state.has_ghosts() && state.counts_senders() ? run(Kernel<true>{state}) : run(Kernel<false>{state});
}

/// Counts the pairs in one part of one atom's stencil, and keeps the hit masks of its first chunks.
template <bool GhostsSend>
struct CountHits : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const SlotPart mine(*this, item);
    if (mine.slot >= n_slots() || faulted()) return;
    const HitFinder finder(*this, int(mine.slot), mine.part);
    if (finder.is_ghost() && !counts_senders()) return;
    std::int64_t n_received = 0;
    std::int64_t n_sent = 0;
    int chunk = 0;
    finder.for_each_chunk<GhostsSend>([&](const Run& run, int begin) {
      const std::uint32_t all = finder.within_cutoff(run, begin);
      const std::uint32_t received = finder.received(run, begin, all);
      if (chunk < kept_per_part) finder.kept(chunk++) = received;
      n_received += Kokkos::Experimental::popcount_builtin(received);
      if (counts_senders()) n_sent += Kokkos::Experimental::popcount_builtin(finder.sent(run, begin, all));
    });
    if (chunk < kept_per_part) finder.kept(chunk) = 0;  // for_each_received loads one chunk ahead.
    finder.store_counts(mine.part, n_received, n_sent);
  }
};

}  // namespace kmlip::detail
