// The first stage of an evaluation. It finds each atom's element, counts the pairs, and for ANI sorts each chunk of
// atoms by element. One copy then brings the host all that it needs to plan the rest.
#pragma once

#include <cstdint>
#include <cstring>
#include <kmlip/detail/common/fault_rules.hpp>
#include <kmlip/detail/common/relaxed_atomics.hpp>
#include <kmlip/detail/potential/network_call.hpp>
#include <kmlip/neighbors.hpp>
#include <kmlip/segments.hpp>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

namespace kmlip::detail {

/// The part of the survey that the host reads.
struct Census {
  static constexpr std::int64_t all_known = std::numeric_limits<std::int64_t>::max();

  SearchSummary* summary;
  std::int64_t* first_unknown;  // all_known, or (atom << 32) + its number, for the first whose element the model lacks.
  std::int32_t* is_present;     // (elements)
  std::int32_t* starts;         // Where the atoms of each chunk and element start in the sorted order, and the end.

  Census(Arena& arena, int n_elements, std::int64_t n_segments)
      : summary(take_lines<SearchSummary>(arena, 1)),
        first_unknown(take_lines<std::int64_t>(arena, 1)),
        is_present(take_lines<std::int32_t>(arena, n_elements)),
        starts(take_lines<std::int32_t>(arena, n_segments + 1)) {}
};

struct SurveyLayout {
  Census census;          // It comes first, so that it lies at the start of the workspace.
  std::int32_t* status;   // Of the sort, whose ids are always in range.
  std::int64_t* species;  // (atoms). Padding has no pairs, and gets 0 so that no kernel has to test for it.
  bool* is_real;
  std::int32_t *segments, *order;  // Only the centres are sorted, and only for ANI.
  std::int64_t* sorted_segments;
  std::byte *sort_workspace, *search_workspace;

  SurveyLayout(Arena& arena, NetworkSizes sizes, std::int64_t n_segments, int n_sorted, std::int64_t search_bytes)
      : census(arena, sizes.n_elements, n_segments),
        status(take_lines<std::int32_t>(arena, 1)),
        species(take_lines<std::int64_t>(arena, sizes.n_atoms)),
        is_real(take_lines<bool>(arena, sizes.n_atoms)),
        segments(take_lines<std::int32_t>(arena, n_sorted)),
        order(take_lines<std::int32_t>(arena, n_sorted)),
        sorted_segments(take_lines<std::int64_t>(arena, n_sorted)),
        sort_workspace(take_lines<std::byte>(arena, group_ids_workspace(n_sorted))),
        search_workspace(take_lines<std::byte>(arena, search_bytes)) {}
};

/// What ANI needs of the survey.
struct ElementCensus {
  int n_present;
  const std::int32_t* is_present;
  const std::int32_t* starts_on_host;
  const std::int32_t* places_in_chunks;  // In the sorted order: each atom's index minus that of its chunk's first.
};

/// Clears the census by words, with the gaps between its parts, which the copy to the host also reads.
struct StartSurvey {
  SurveyLayout work;
  std::int32_t* result_status;

  KOKKOS_FUNCTION void operator()(std::int64_t index) const {
    std::int64_t* const word = reinterpret_cast<std::int64_t*>(work.census.summary) + index;
    *word = word == work.census.first_unknown ? Census::all_known : 0;
    if (index > 0) return;
    *work.status = 0;
    if (result_status != nullptr) *result_status = 0;
  }
};

struct FindElements {
  SurveyLayout work;
  NetworkSizes sizes;
  const std::int64_t *numbers, *elements;
  const bool* mask;
  int n_sorted, padding_segment;

  KOKKOS_FUNCTION void operator()(std::int64_t atom) const {
    const std::int64_t number = numbers[atom];
    const bool is_real = number >= 0 && (mask == nullptr || mask[atom]);
    int element = 0;
    while (is_real && element < sizes.n_elements && elements[element] != number) ++element;
    if (element == sizes.n_elements) {
      Kokkos::atomic_min(work.census.first_unknown, atom << 32 | smaller(number, max_items));
      element = 0;
    }
    std::int32_t* const is_present = work.census.is_present + element;
    if (is_real && relaxed_load(is_present) == 0) relaxed_store(is_present, 1);
    work.species[atom] = element;
    work.is_real[atom] = is_real;
    if (atom < n_sorted)
      work.segments[atom] = is_real ? int(atom) / sizes.chunk * sizes.n_elements + element : padding_segment;
  }
};

struct ToPlacesInChunks {
  std::int32_t* order;
  int chunk;

  KOKKOS_FUNCTION void operator()(std::int64_t slot) const { order[slot] %= chunk; }
};

inline void expect_good_input(const Census& census, const std::vector<std::int64_t>& elements, std::int64_t n_systems) {
  if (const std::int64_t unknown = *census.first_unknown; unknown != Census::all_known) {
    std::string known;
    for (const std::int64_t element : elements) known += (known.empty() ? "" : ", ") + std::to_string(element);
    throw std::invalid_argument("kmlip: numbers must hold only the model's elements, [" + known + "]; got " +
                                std::to_string(unknown & 0xffffffff) + " for atom " + std::to_string(unknown >> 32));
  }
  const std::int32_t fault = census.summary->fault();
  if (fault == 0) return;
  const std::string rule = "kmlip: " + rule_of_search(fault, std::to_string(n_systems));
  if (fault == too_many_pairs)
    throw std::invalid_argument(rule + "; the model's gives more. Are positions and cell in the model's unit?");
  const bool of_cell = fault == cell_not_finite || fault == cell_singular;
  throw std::invalid_argument(rule + "; got otherwise for " + (of_cell ? "system " : "atom ") +
                              std::to_string(census.summary->culprit()));
}

/// Its constructor runs the survey, waits for it, and throws for bad input.
template <class Space>
class Survey {
 public:
  template <class Schedule>
  Survey(const Space& space, const PackedModel& model, const std::byte* weights, const Systems<Space, double>& given,
         const std::int64_t* numbers, NetworkSizes sizes, std::int32_t* result_status, const Memory& memory,
         const Schedule& schedule)
      : systems(given),
        options{model.cutoff, false, true, sizes.n_centers},
        n_sorted_(has_ani(model) ? sizes.n_centers : 0),
        n_segments_(wide_product(divide_up(n_sorted_, sizes.chunk), sizes.n_elements) + 1),
        search_bytes_(search_workspace(given, options, schedule)),
        work(laid_out(memory, sizes)),
        copied_(bytes_of<Census>(sizes.n_elements, n_segments_)) {
    launch_range("kmlip::potential::start", space, std::int64_t(copied_.size() / sizeof(std::int64_t)),
                 StartSurvey{work, result_status});
    launch_range("kmlip::potential::elements", space, sizes.n_atoms,
                 FindElements{work, sizes, numbers, model.stored_elements.in<std::int64_t>(weights),
                              data_or_null(given.mask), n_sorted_, int(n_segments_) - 1});
    if (n_sorted_ > 0) sort_by_element(space, sizes.chunk, schedule);
    systems.mask = View<Space, const bool*>(work.is_real, sizes.n_atoms);
    count_neighbors(space, systems, options, summary(), search_memory(), schedule);

    const auto* const start = reinterpret_cast<const std::byte*>(work.census.summary);
    if constexpr (Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible) {
      space.fence("kmlip::potential::survey");
      std::memcpy(copied_.data(), start, copied_.size());
    } else {
      Kokkos::deep_copy(space, View<Kokkos::HostSpace, std::byte*>(copied_.data(), copied_.size()),
                        View<Space, const std::byte*>(start, copied_.size()));
      space.fence("kmlip::potential::survey");
    }
    Arena arena(copied_.data());
    const Census on_host(arena, sizes.n_elements, n_segments_);
    expect_good_input(on_host, model.elements, given.n_systems);
    n_pairs = on_host.summary->n_pairs;
    elements = {0, work.census.is_present, on_host.starts, work.order};
    for (int k = 0; k < sizes.n_elements; ++k) elements.n_present += on_host.is_present[k];
  }

  View<Space, SearchSummary> summary() const { return View<Space, SearchSummary>(work.census.summary); }
  Workspace<Space> search_memory() const { return Workspace<Space>(work.search_workspace, search_bytes_); }

  Systems<Space, double> systems;  // With the mask of the real atoms.
  SearchOptions options;

 private:
  int n_sorted_;
  std::int64_t n_segments_, search_bytes_;

 public:
  SurveyLayout work;
  std::int64_t n_pairs = 0;
  ElementCensus elements{};

 private:
  static bool has_ani(const PackedModel& model) {
    return std::any_of(model.groups.begin(), model.groups.end(),
                       [](const MemberGroup& group) { return std::holds_alternative<Ani>(group.network); });
  }

  SurveyLayout laid_out(const Memory& memory, NetworkSizes sizes) const {
    expect_size("the number of chunks times that of the elements", n_segments_);
    Arena arena(memory(0, bytes_of<SurveyLayout>(sizes, n_segments_, n_sorted_, search_bytes_)));
    return {arena, sizes, n_segments_, n_sorted_, search_bytes_};
  }

  template <class Schedule>
  void sort_by_element(const Space& space, int chunk, const Schedule& schedule) const {
    const SegmentArrays<Space> sorted{View<Space, std::int64_t*>(work.sorted_segments, n_sorted_),
                                      View<Space, std::int32_t*>(work.census.starts, n_segments_ + 1),
                                      View<Space, std::int32_t*>(work.order, n_sorted_),
                                      View<Space, std::int32_t>(work.status)};
    group_ids(space, View<Space, const std::int32_t*>(work.segments, n_sorted_), {}, sorted,
              Workspace<Space>(work.sort_workspace, group_ids_workspace(n_sorted_)), schedule);
    launch_range("kmlip::potential::places", space, n_sorted_, ToPlacesInChunks{work.order, chunk});
  }

  std::vector<std::byte> copied_;
};

}  // namespace kmlip::detail
