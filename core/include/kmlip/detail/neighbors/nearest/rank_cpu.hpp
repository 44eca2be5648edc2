// Selects the nearest neighbours on a host. A thread stages the hits of a few atoms of one bin, and ranks each row.
#pragma once

#include <cstdint>
#include <kmlip/detail/neighbors/count_cpu.hpp>
#include <kmlip/detail/neighbors/nearest/ranking.hpp>

namespace kmlip::detail {

template <int Rows>
struct RankFromWindows : Ranking {
  template <class Team>
  void operator()(const Team& team) const {
    if (final_fault() != 0) return;
    BinAtoms::for_each_of_centers(*this, team, [&](BinAtoms cohort) {
      for (int done = 0; done < cohort.size; done += Rows)
        rank({cohort.begin + done, smaller(cohort.size - done, Rows)});
    });
  }

  void rank(BinAtoms cohort) const {
    RankedRow staged[Rows];
    StagedHit hits[Rows][longest_row];
    int sizes[Rows] = {};
    for (int k = 0; k < cohort.size; ++k) staged[k] = row_at(cohort.begin + k);
    Window window(*this, cohort);
    window.slide([&] {
      for (int k = 0; k < cohort.size; ++k) {
        if (staged[k].size == 0) continue;
        int size = sizes[k];
        window.received(Center(*this, cohort.begin + k)).for_each([&](int other) {
          hits[k][size++] = {window.slot(other), StagedHit::packed(window.run(other))};
        });
        sizes[k] = size;
      }
    });
    alignas(16) std::int32_t keys[2][longest_row];
    LocatedHit located[longest_row];
    const Ranking table = *this;  // A copy, which no store can alias.
    for (int k = 0; k < cohort.size; ++k) {
      if (staged[k].size == 0) continue;
      const RankedHits mine{hits[k], keys[0], keys[1]};
      constexpr Ranker alone{0, 1};
      table.measure(staged[k], mine, alone, located);
      table.sort<simd_bytes / 2>(staged[k], mine, alone);
      table.settle(staged[k], mine, alone);
      table.write(staged[k], mine, alone, located);
    }
  }
};

}  // namespace kmlip::detail
