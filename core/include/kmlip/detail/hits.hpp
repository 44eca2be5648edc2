// A GPU's way to the neighbours: a thread tests the candidates in one part of one atom's stencil.
#pragma once

#include <cstdint>
#include <kmlip/detail/center.hpp>

namespace kmlip::detail {

template <class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_bit(std::uint32_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(Kokkos::Experimental::countr_zero_builtin(bits));
}

/// The candidates of a chunk that are surely neighbours, and those that are not surely none. Bits past its
/// length are arbitrary.
struct Screening {
  std::uint32_t inside, possible;

  KOKKOS_FORCEINLINE_FUNCTION static Screening of(const Probe* probes, int length, const Probe& center, Shell shell) {
    constexpr int in_flight = 4;
    Screening all{};
    for (int done = 0; done < length; done += in_flight) {
      Screening some{};
      for (int k = 0; k < in_flight; ++k) {
        const Probe other = probes[done + k];
        const float x = other.x - center.x;
        const float y = other.y - center.y;
        const float z = other.z - center.z;
        const float square = x * x + y * y + z * z;
        if (other.tag == center.tag && square < shell.inner) some.inside |= 1U << k;
        if (other.tag == center.tag && !(square > shell.outer)) some.possible |= 1U << k;
      }
      all.inside |= some.inside << done;
      all.possible |= some.possible << done;
    }
    return all;
  }
};

/// The search from one part of one atom.
struct Hits : Center {
  int part;
  Stencil stencil;

  KOKKOS_FORCEINLINE_FUNCTION Hits(const SearchState& state, int center_slot, int stencil_part)
      : Center(state, center_slot),
        part(stencil_part),
        stencil{state, state.grid_of(state.work.bins[center_slot].system), state.work.bins[center_slot],
                state.work.probes[center_slot]} {}

  /// Calls visit(run, begin, kept) for the slots of each chunk, where `kept` is the place for its hits, or null.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_chunk(const Visit& visit) const {
    // Threads that run side by side keep their results side by side.
    const std::int64_t stride = search.atoms.n_atoms;
    std::uint32_t* kept = search.work.kept_hits + part * search.kept_per_part * stride + slot;
    int room = search.kept_per_part;
    stencil.for_each_run(part, [&](const Run& run) {
      for (int left = run.end - run.begin; left > 0; left -= chunk_size) {
        visit(run, run.end - left, room > 0 ? kept : nullptr);
        if (room == 0) continue;
        --room;
        kept += stride;
      }
    });
  }

  /// Calls visit(run, other_slot) for the pairs that the count has found this part to receive.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_received(const Visit& visit) const {
    for_each_chunk([&](const Run& run, int begin, const std::uint32_t* kept) {
      for_each_bit(received_again(run, begin, kept), [&](int k) { visit(run, begin + k); });
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t received_again(const Run& run, int begin, const std::uint32_t* kept) const {
    return kept != nullptr ? *kept : received(run, begin, within_cutoff(run, begin));
  }

  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t within_cutoff(const Run& run, int begin) const {
    const int length = smaller(chunk_size, run.end - begin);
    const Screening screening = Screening::of(search.work.probes + begin, length, run.center, Shell(run.error));
    std::uint32_t wanted = ~0U >> (chunk_size - length);
    if (!run.is_shifted() && slot >= begin && slot - begin < length) wanted &= ~(1U << (slot - begin));
    std::uint32_t hits = screening.inside & wanted;
    for_each_bit(screening.possible & wanted & ~hits, [&](int k) {
      if (reaches(stencil.grid, run, begin + k)) hits |= 1U << k;
    });
    return hits;
  }

  /// The hits whose pair is listed with this atom first.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t received(const Run& run, int begin, std::uint32_t hits) const {
    if (is_ghost()) return 0;
    if (!search.half) return hits;
    return filtered(begin, hits, [&](int other) { return leads(run, other); });
  }

  /// The hits whose pair is listed with this atom second.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t sent(const Run& run, int begin, std::uint32_t hits) const {
    return filtered(begin, hits, [&](int other) { return sends(run, other); });
  }

 private:
  template <class Keep>
  KOKKOS_FORCEINLINE_FUNCTION static std::uint32_t filtered(int begin, std::uint32_t hits, const Keep& keep) {
    std::uint32_t result = 0;
    for_each_bit(hits, [&](int k) { result |= std::uint32_t{keep(begin + k)} << k; });
    return result;
  }
};

/// A work item of a kernel over all parts of all slots. Neighbouring items have the same part of neighbouring slots.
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

struct CountHits : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const SlotPart mine(*this, item);
    if (mine.slot >= n_slots() || faulted()) return;
    const Hits hits(*this, int(mine.slot), mine.part);
    if (hits.is_ghost() && !counts_senders()) return;
    std::int64_t n_received = 0;
    std::int64_t n_sent = 0;
    hits.for_each_chunk([&](const Run& run, int begin, std::uint32_t* kept) {
      const std::uint32_t all = hits.within_cutoff(run, begin);
      const std::uint32_t received = hits.received(run, begin, all);
      if (kept != nullptr) *kept = received;
      n_received += Kokkos::Experimental::popcount_builtin(received);
      if (counts_senders()) n_sent += Kokkos::Experimental::popcount_builtin(hits.sent(run, begin, all));
    });
    hits.store_counts(mine.part, n_received, n_sent);
  }
};

}  // namespace kmlip::detail
