// The CPU form of selecting the nearest neighbours by ranking. A thread stages the hits of a few atoms of one bin on
// its stack, and then ranks and writes each row.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/neighbors/count_cpu.hpp>
#include <kmlip/detail/neighbors/nearest/ranking.hpp>

namespace kmlip::detail {

/// `Rows` is the number of atoms whose hits are staged at a time.
template <int Rows>
struct RankFromWindows : Ranking {
  template <class Team>
  void operator()(const Team& team) const {
    if (final_fault() != 0) return;
    BinAtoms::for_each_of_centers(*this, team, [&](BinAtoms group) {
      for (int done = 0; done < group.size; done += Rows) rank({group.begin + done, smaller(group.size - done, Rows)});
    });
  }

  void rank(BinAtoms group) const {
    RankedRow staged[Rows];
    StagedHit hits[Rows][longest_row];
    int sizes[Rows] = {};
    for (int k = 0; k < group.size; ++k) staged[k] = row_at(group.begin + k);
    Window window(*this, group);
    window.slide([&] {
      for (int k = 0; k < group.size; ++k) {
        if (staged[k].size == 0) continue;
        int size = sizes[k];
        window.received(Center(*this, group.begin + k)).for_each([&](int other) {
          hits[k][size++] = {window.slot(other), StagedHit::packed(window.run(other))};
        });
        sizes[k] = size;
      }
    });
    alignas(16) std::int32_t keys[2][longest_row];
    LocatedHit located[longest_row];
    const Ranking table = *this;  // The compiler knows that no store aliases a local copy.
    for (int k = 0; k < group.size; ++k) {
      if (staged[k].size == 0) continue;
      const RankingArrays arrays{hits[k], keys[0], keys[1]};
      constexpr Ranker alone{0, 1};
      table.compute_keys(staged[k], arrays, alone, located);
      table.sort<simd_bytes / 2>(staged[k], arrays, alone);
      table.break_ties(staged[k], arrays, alone);
      table.write(staged[k], arrays, alone, located);
    }
  }
};

}  // namespace kmlip::detail
