// Writes and links the pairs on a host.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <kmlip/detail/pair_list.hpp>
#include <kmlip/detail/window.hpp>

namespace kmlip::detail {

/// Rows are too short and too scattered for the hardware to fetch ahead.
template <class Type>
void prefetch_for_writing(const Type* begin, std::int64_t size) {
  constexpr int line = 64 / sizeof(Type);
  for (int k = 0; k < smaller<std::int64_t>(size + line - 1, 32 * line); k += line) __builtin_prefetch(begin + k, 1);
}

struct WriteFromWindows : PairList {
  template <class Team>
  void operator()(const Team& team) const {
    const std::int32_t found = fault();
    write_the_rest(team, found);
    if (found != 0) return;
    Cohort::for_each(*this, team, [&](Cohort cohort) {
      int next[Cohort::limit];
      for (int k = 0; k < cohort.size; ++k) next[k] = work.starts[work.identities[cohort.begin + k].index];
      Window window(*this, cohort);
      window.slide([&] {
        for (int k = 0; k < cohort.size; ++k) {
          if (cohort.begin + k + 1 < n_slots()) prefetch_row(work.identities[cohort.begin + k + 1].index);
          const Center center(*this, cohort.begin + k);
          next[k] = keys != nullptr ? write<true>(window, center, next[k]) : write<false>(window, center, next[k]);
        }
      });
    });
  }

  void prefetch_row(int atom) const {
    const std::int64_t begin = work.starts[atom];
    const std::int64_t size = work.starts[atom + 1] - begin;
    prefetch_for_writing(first + begin, size);
    prefetch_for_writing(second + begin, size);
    prefetch_for_writing(shifts + 3 * begin, 3 * size);
    if (keys != nullptr) prefetch_for_writing(keys + begin, size);
  }

  template <bool Keyed>
  int write(const Window& window, const Center& center, int begin) const {
    using Quad = Simd<float, 4>::Mask;
    const auto quad = [](const void* source) {
      Quad loaded;
      std::memcpy(&loaded, source, sizeof loaded);
      return loaded;
    };
    static_assert(offsetof(Run, shift) == offsetof(Run, step) + offsetof(Identity, wraps));
    const Quad own = quad(&center.identity);
    // Copies, because the stores could change the members for all that the compiler knows.
    const Identity* const identities = work.identities;
    std::int64_t* const seconds = second;
    std::int32_t* const all_shifts = shifts;
    std::uint64_t* const all_keys = keys;
    std::int64_t pair = begin;
    window.received(center).for_each([&](int k) {
      const Run& run = window.run(k);
      const int slot = window.slot(k);
      const Quad shift = own - quad(identities + slot) + quad(&run.step);
      seconds[pair] = identities[slot].index;
      for (int a = 0; a < 3; ++a) all_shifts[3 * pair + a] = shift[1 + a];
      if (Keyed) all_keys[pair] = key_of(run.step, slot);
      ++pair;
    });
    std::fill(first + begin, first + pair, center.identity.index);
    return int(pair);
  }
};

/// A candidate's row has the atoms of a cohort side by side, so it is searched only for the first of them.
struct LinkFromWindows : PairList {
  template <class Team>
  void operator()(const Team& team) const {
    if (fault() != 0) return;
    Cohort::for_each(*this, team, [&](Cohort cohort) {
      int next[Cohort::limit];
      for (int k = 0; k < cohort.size; ++k) next[k] = work.sender_starts[work.identities[cohort.begin + k].index];
      Window window(*this, cohort);
      const int last_step = window.grid().stencil_size() - 1;
      const auto link_window = [&] {
        int reverses[Window::capacity];
        Window::Marks seen{};
        for (int k = 0; k < cohort.size; ++k) {
          const Window::Marks sent = window.sent(Center(*this, cohort.begin + k));
          seen.add_new(sent).for_each([&](int other) {
            const std::uint64_t key = key_of(last_step - window.run(other).step, cohort.begin + k);
            reverses[other] = find(work.identities[window.slot(other)].index, 0, key);
          });
          int place = next[k];
          sent.for_each([&](int other) { link(place++, reverses[other]++, window.run(other).step, last_step); });
          next[k] = place;
        }
      };
      window.slide(link_window, last_linked_step(last_step));
    });
  }
};

template <class Space>
void write_by_windows(const Space& space, const PairList& list, const bool* only_if) {
  launch_cohorts("kmlip::search::write", space, only_if, WriteFromWindows{list});
  if (list.second_offsets != nullptr) launch_cohorts("kmlip::search::link", space, only_if, LinkFromWindows{list});
}

}  // namespace kmlip::detail
