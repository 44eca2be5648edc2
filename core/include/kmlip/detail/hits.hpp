// Finds which candidates of a run are neighbours. float32 settles all but a thin shell round the cutoff, and
// float64 the rest, so the result is that of float64 alone. An atom's pairs come by step and then by slot, which
// no other system can change.
#pragma once

#include <cstdint>
#include <cstring>
#include <kmlip/detail/simd.hpp>
#include <kmlip/detail/stencil.hpp>

namespace kmlip::detail {

struct alignas(16) Neighbor {
  int index;
  int shift[3];
};

/// Every rounding is spelled out, so that (i, j, S) and (j, i, -S) agree exactly, in every kernel and backend.
KOKKOS_FORCEINLINE_FUNCTION Vector3 exact_vector(const Atoms& atoms, const Grid& grid, int center,
                                                 const Neighbor& neighbor) {
  Vector3 vector = atoms.position(neighbor.index) - atoms.position(center);
  const int(&shift)[3] = neighbor.shift;
  if ((shift[0] | shift[1] | shift[2]) == 0) return vector;
  const auto offset = [&](double a, double b, double c) {
    return Kokkos::fma(double(shift[2]), c, Kokkos::fma(double(shift[1]), b, shift[0] * a));
  };
  const Vector3(&cell)[3] = grid.cell;
  return vector + Vector3{offset(cell[0].x, cell[1].x, cell[2].x), offset(cell[0].y, cell[1].y, cell[2].y),
                          offset(cell[0].z, cell[1].z, cell[2].z)};
}

KOKKOS_FORCEINLINE_FUNCTION double exact_square(const Vector3& vector) {
  return Kokkos::fma(vector.z, vector.z, Kokkos::fma(vector.y, vector.y, vector.x * vector.x));
}

template <class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_bit(std::uint32_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(Kokkos::Experimental::countr_zero_builtin(bits));
}

/// The candidates of a chunk that are surely neighbours, and those that are not surely none. Bits past its
/// length are arbitrary.
struct Screening {
  std::uint32_t inside, possible;

  KOKKOS_FORCEINLINE_FUNCTION static Screening by_one(const Probe* probes, int length, const Probe& center, float inner,
                                                      float outer) {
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
        if (other.tag == center.tag && square < inner) some.inside |= 1U << k;
        if (other.tag == center.tag && !(square > outer)) some.possible |= 1U << k;
      }
      all.inside |= some.inside << done;
      all.possible |= some.possible << done;
    }
    return all;
  }

  static Screening by_vector(const ProbeColumns& columns, int begin, int length, const Probe& center, float inner,
                             float outer) {
    constexpr int lanes = simd_bytes / int{sizeof(float)};
    using Floats = Simd<float, lanes>;
    using Mask = Floats::Mask;
    const std::int64_t first = begin;
    Screening all{};
    for (int done = 0; done < length; done += lanes) {
      const auto x = Floats::load(columns.x + first + done) - center.x;
      const auto y = Floats::load(columns.y + first + done) - center.y;
      const auto z = Floats::load(columns.z + first + done) - center.z;
      const auto square = x * x + y * y + z * z;
      Mask tags;
      std::memcpy(&tags, columns.tags + first + done, sizeof tags);
      const Mask same = tags == std::int32_t(center.tag);
      all.inside |= Floats::bits_of(same & (square < inner)) << done;
      all.possible |= Floats::bits_of(same & ~(square > outer)) << done;
    }
    return all;
  }
};

/// The search from one part of one atom.
template <bool Tiled>
struct Hits {
  const SearchState& search;
  int slot;
  int part;
  Identity identity;
  Stencil stencil;

  KOKKOS_FORCEINLINE_FUNCTION Hits(const SearchState& state, int center_slot, int stencil_part)
      : search(state),
        slot(center_slot),
        part(stencil_part),
        identity(state.work.identities[center_slot]),
        stencil{state, state.grid_of(state.work.bins[center_slot].system), state.work.bins[center_slot],
                probe_in(state, center_slot)} {}

  KOKKOS_FORCEINLINE_FUNCTION Neighbor neighbor(const Run& run, int other_slot) const {
    const Identity other = search.work.identities[other_slot];
    Neighbor result{other.index, {}};
    for (int a = 0; a < 3; ++a) result.shift[a] = identity.wraps[a] - other.wraps[a] + run.shift[a];
    return result;
  }

  /// Calls visit(run, begin, kept) for the slots of each chunk, where `kept` is the place for its hits, or null.
  template <class Visit>
  KOKKOS_FORCEINLINE_FUNCTION void for_each_chunk(const Visit& visit) const {
    // Threads that run side by side keep their results side by side.
    const std::int64_t stride = Tiled ? search.atoms.n_atoms : 1;
    std::uint32_t* kept =
        search.work.kept_hits + (Tiled ? part * search.kept_per_part * stride + slot : wide_product(slot, kept_chunks));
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
    const float inner = 1 - 2 * run.error;
    const float outer = 1 + run.error * (2 + run.error);
    Screening screening{};
    if constexpr (Tiled) {
      screening = Screening::by_one(search.work.probes + begin, length, run.center, inner, outer);
    } else {
      const ProbeColumns columns(search.work.probes, search.atoms.n_atoms);
      KOKKOS_IF_ON_HOST((screening = Screening::by_vector(columns, begin, length, run.center, inner, outer);))
    }
    std::uint32_t wanted = ~0U >> (chunk_size - length);
    const bool unshifted = (run.shift[0] | run.shift[1] | run.shift[2]) == 0;
    if (unshifted && slot >= begin && slot - begin < length) wanted &= ~(1U << (slot - begin));
    std::uint32_t hits = screening.inside & wanted;
    for_each_bit(screening.possible & wanted & ~hits, [&](int k) {
      const Vector3 vector = exact_vector(search.atoms, stencil.grid, identity.index, neighbor(run, begin + k));
      if (exact_square(vector) < search.threshold) hits |= 1U << k;
    });
    return hits;
  }

  /// The hits whose pair is listed with this atom first.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t received(const Run& run, int begin, std::uint32_t hits) const {
    if (identity.index >= search.n_centers) return 0;
    if (!search.half) return hits;
    return filtered(begin, hits, [&](int other) { return leads(run, other); });
  }

  /// The hits whose pair is listed with this atom second.
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t sent(const Run& run, int begin, std::uint32_t hits) const {
    return filtered(begin, hits,
                    [&](int other) { return other < search.n_centers && !(search.half && leads(run, other)); });
  }

 private:
  KOKKOS_FORCEINLINE_FUNCTION static Probe probe_in(const SearchState& state, int slot) {
    if constexpr (Tiled) {
      return state.work.probes[slot];
    } else {
      const ProbeColumns columns(state.work.probes, state.atoms.n_atoms);
      return {columns.x[slot], columns.y[slot], columns.z[slot], 0};
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION bool leads(const Run& run, int other) const {
    const bool forwards = (run.shift[0] != 0 ? run.shift[0] : run.shift[1] != 0 ? run.shift[1] : run.shift[2]) > 0;
    return identity.index < other + (forwards ? 1 : 0);
  }

  template <class Keep>
  KOKKOS_FORCEINLINE_FUNCTION std::uint32_t filtered(int begin, std::uint32_t hits, const Keep& keep) const {
    std::uint32_t result = 0;
    for_each_bit(hits, [&](int k) { result |= std::uint32_t{keep(search.work.identities[begin + k].index)} << k; });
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
    const std::uint32_t index = search.n_parts == 1 ? group : search.n_parts == 3 ? group / 3 : group / 9;
    slot = std::int64_t{index} * tile + item % tile;
    part = int(group - index * search.n_parts);
  }
};

template <bool Tiled>
struct CountHits : SearchState {
  KOKKOS_FUNCTION void operator()(std::int64_t item) const {
    const SlotPart mine(*this, item);
    if (mine.slot >= n_slots() || faulted()) return;
    const Hits<Tiled> hits(*this, int(mine.slot), mine.part);
    if (hits.identity.index >= n_centers && !counts_senders()) return;
    std::int64_t n_received = 0;
    std::int64_t n_sent = 0;
    hits.for_each_chunk([&](const Run& run, int begin, std::uint32_t* kept) {
      const std::uint32_t all = hits.within_cutoff(run, begin);
      const std::uint32_t received = hits.received(run, begin, all);
      if (kept != nullptr) *kept = received;
      n_received += Kokkos::Experimental::popcount_builtin(received);
      if (counts_senders()) n_sent += Kokkos::Experimental::popcount_builtin(hits.sent(run, begin, all));
    });
    constexpr int cheap_part = 256;  // Shorter parts cannot add up to a long wait, so they spare the atomic.
    if (n_received > cheap_part &&
        Kokkos::atomic_fetch_add(&summary->pairs_so_far, n_received) + n_received > max_items) {
      report(too_many_pairs, hits.stencil.home.system);
      return;
    }
    const std::int64_t index = start_index(hits.identity.index, mine.part);
    work.starts[index] = int(n_received);
    if (counts_senders()) work.sender_starts[index] = int(smaller<std::int64_t>(n_sent, max_items));
  }
};

}  // namespace kmlip::detail
