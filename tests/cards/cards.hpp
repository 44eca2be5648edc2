// The limits of the cards that kmlip is for, and the rules by which Kokkos and the drivers refuse a launch on them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace kmlip::testing {

struct Launch {
  std::string label;
  int most_threads, second_bound;  // The launch bounds, 0 where there is none.
  int n_threads;                   // The team size, or 0 for a range, whose blocks Kokkos sizes.
  int scratch_bytes;
};

/// The limits of one multiprocessor or compute unit.
struct Card {
  std::string name;
  int scratch_kib, most_blocks, most_threads;

  bool is_amd() const { return name.rfind("gfx", 0) == 0; }

  /// Returns a team's scratch, including what Kokkos adds for its reductions.
  static int bytes_for(const Launch& launch, int n_threads) {
    return launch.n_threads > 0 ? launch.scratch_bytes + 8 * (n_threads + 2) + 8 : 0;
  }

  /// Returns how many teams fit within the card's limits on scratch, blocks and threads.
  int room_for(const Launch& launch, int n_threads) const {
    const int bytes = bytes_for(launch, n_threads);
    if (bytes > (is_amd() ? 64 : 48) * 1024) return 0;
    return std::min({scratch_kib * 1024 / std::max(bytes, 1), most_blocks, most_threads / n_threads});
  }

  /// Returns why the launch would fail, or "". It assumes that a kernel uses all the registers that its bounds allow.
  std::string refusal(const Launch& launch) const {
    const int n_threads = std::max(launch.n_threads, is_amd() ? 64 : 32);
    const int by_registers = is_amd() ? 1024 : 256;  // Without bounds, a CUDA thread may take 255 of the 65,536.
    if (launch.most_threads > 1024) return "its bound is above 1,024 threads";
    if (n_threads > (launch.most_threads > 0 ? launch.most_threads : by_registers)) return "its team is too large";
    if (room_for(launch, n_threads) == 0) return "its scratch is too large";
    if (is_amd()) return launch.second_bound > 8 ? "it asks for more wavefronts than an execution unit holds" : "";
    return room_for(launch, n_threads) < launch.second_bound ? "too few of its teams fit" : "";
  }
};

inline std::vector<Card> nvidia_cards() {
  return {{"sm_70", 96, 32, 2048},   {"sm_75", 64, 16, 1024},   {"sm_80", 164, 32, 2048}, {"sm_86", 100, 16, 1536},
          {"sm_87", 164, 16, 1536},  {"sm_89", 100, 24, 1536},  {"sm_90", 228, 32, 2048}, {"sm_100", 228, 32, 2048},
          {"sm_103", 228, 32, 2048}, {"sm_120", 100, 24, 1536}, {"sm_121", 100, 24, 1536}};
}

inline std::vector<Card> amd_cards() { return {{"gfx90a", 64, 32, 2048}, {"gfx942", 64, 32, 2048}}; }

}  // namespace kmlip::testing
