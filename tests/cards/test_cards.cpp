// Checks the shape and the bounds of every launch against the limits of each card, with no GPU. CMake builds this once
// with the CUDA library's schedule and once with the HIP library's.
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <random>
#include <set>
#include <tuple>
#include <type_traits>

#include "dry_run.hpp"
#include "tile_table.hpp"

namespace kmlip::testing {

template <class Base>
struct OnGpu : Base {
  static constexpr bool tiles_on_host = true;
};

}  // namespace kmlip::testing

/// The dry run's execution space stands in for the GPU, so it gets that GPU's default schedule.
template <>
struct kmlip::detail::ScheduleOf<kmlip::testing::Space> {
  using type = testing::OnGpu<backend::Schedule>;
};

namespace kmlip::testing {
namespace {

constexpr bool is_hip = std::string_view(KMLIP_CARDS_LIBRARY) == "hip";
static_assert(std::is_same_v<backend::Schedule, std::conditional_t<is_hip, HipSchedule, CudaSchedule>>);

/// Returns the launches of many calls: the smallest, the sizes of real models, and some far larger than any tile.
template <class Schedule>
std::vector<Launch> launches_with(const Schedule& sizes) {
  launches.clear();
  for (const int n_atoms : {1, 20000}) {
    for (const int pairs_per_atom : {1, 20, 45, 52, 113, 400, 9000}) {
      for (const int n_sensitivities : {1, 18, 20, 100, 1000}) {
        for (const int n_features : {1, 20, 50, 128, 1000}) {
          const Sizes call{n_atoms, pairs_per_atom, n_sensitivities, n_features};
          DryRun<float>{call}.every_family(OnGpu<Schedule>{sizes});
          DryRun<double>{call}.every_family(OnGpu<Schedule>{sizes});
        }
      }
    }
  }
  return launches;
}

std::set<std::string> refusals(const std::vector<Launch>& all, const std::vector<Card>& cards) {
  std::set<std::string> found;
  for (const Card& card : cards) {
    for (const Launch& launch : all) {
      if (const std::string why = card.refusal(launch); !why.empty())
        found.insert(launch.label + " on " + card.name + ": " + why);
    }
  }
  return found;
}

std::vector<Card> own_cards() { return is_hip ? amd_cards() : nvidia_cards(); }

TEST_CASE("The rules refuse the launches that Kokkos does") {
  const auto refusing = [](const Launch& launch) {
    std::string names;
    for (const Card& card : nvidia_cards()) names += card.refusal(launch).empty() ? "" : card.name + " ";
    return names;
  };
  CHECK(refusing({"four resident teams of 25 KB", 256, 4, 128, 25000}) == "sm_70 sm_75 sm_86 sm_89 sm_120 sm_121 ");
  CHECK(refusing({"twenty small resident teams", 32, 20, 32, 64}) == "sm_75 sm_86 sm_87 ");
  CHECK(refusing({"one team of 25 KB", 1024, 1, 128, 25000}).empty());
  CHECK(refusals({{"48 KiB and Kokkos' own", 256, 1, 128, 48 * 1024}}, nvidia_cards()).size() == nvidia_cards().size());
  CHECK(refusals({{"above its bound", 256, 1, 320, 0}}, own_cards()).size() == own_cards().size());
}

TEST_CASE("The dry run reaches every team kernel") {
  std::set<std::string> labels;
  for (const Launch& launch : launches_with(backend::built_schedule())) {
    if (launch.n_threads > 0) labels.insert(launch.label.substr(std::string("kmlip::").size()));
  }
  CHECK(labels == std::set<std::string>{"aev::gradients",
                                        "aev::values",
                                        "banded_environments::by_parameter",
                                        "banded_environments::values",
                                        "banded_messages::gradients",
                                        "banded_messages::values",
                                        "banded_sums::parameters",
                                        "contract::coefficients",
                                        "contract::features",
                                        "contract::values",
                                        "convolve::gradients",
                                        "env_mat::values",
                                        "envsum::tiles",
                                        "featsum::tiles",
                                        "group::count_digits",
                                        "group::place",
                                        "nearest::rank",
                                        "pair_geometry::sums",
                                        "potential::dense",
                                        "potential::message_gradients",
                                        "potential::messages",
                                        "scan",
                                        "search::sort_large_buckets",
                                        "search::write",
                                        "sensesum::tiles",
                                        "tensor_norms::sums"});
}

TEST_CASE("Every card takes every launch of the library, and of the portable schedule") {
  CHECK(refusals(launches_with(backend::built_schedule()), own_cards()) == std::set<std::string>{});
  CHECK(refusals(launches_with(DefaultSchedule{}), own_cards()) == std::set<std::string>{});
}

TEST_CASE("Every card takes every launch with any table of tile sizes") {
  const std::map<std::string, std::vector<int>> choices = KMLIP_TILE_CHOICES;
  std::mt19937 random(1);
  for (int trial = 0; trial < 12; ++trial) {
    backend::Schedule schedule;
    for (const auto& [name, sizes] : choices) {
      *backend::tile_size_in(schedule, name) = trial == 0   ? sizes.front()
                                               : trial == 1 ? sizes.back()
                                                            : sizes[random() % sizes.size()];
    }
    CHECK(refusals(launches_with(schedule), own_cards()) == std::set<std::string>{});
  }
}

TEST_CASE("No launch asks for more than one resident team") {
  std::set<std::string> asking;
  for (const Launch& launch : launches_with(backend::built_schedule())) {
    if (launch.second_bound > 1) asking.insert(launch.label);
  }
  CHECK(asking == std::set<std::string>{});
}

TEST_CASE("By default, teams are whole wavefronts and two of them fit in an AMD compute unit") {
  const Card card = amd_cards().front();
  std::set<std::string> misfits;
  for (const Launch& launch : is_hip ? launches_with(backend::built_schedule()) : launches_with(DefaultSchedule{})) {
    if (launch.n_threads > 0 && (launch.n_threads % 64 != 0 || card.room_for(launch, launch.n_threads) < 2))
      misfits.insert(launch.label);
  }
  CHECK(misfits == std::set<std::string>{});
}

TEST_CASE("A call without a schedule launches what the tuned schedule does") {
  const auto shapes_with = [](const auto&... schedule) {
    launches.clear();
    DryRun<float>{{20000, 45, 100, 1000}}.every_family(schedule...);
    std::vector<std::tuple<std::string, int, int, int>> shapes;
    shapes.reserve(launches.size());
    for (const Launch& launch : launches)
      shapes.emplace_back(launch.label, launch.most_threads, launch.n_threads, launch.scratch_bytes);
    return shapes;
  };
  CHECK((shapes_with() == shapes_with(OnGpu<backend::Schedule>{})));
  CHECK((shapes_with() != shapes_with(OnGpu<DefaultSchedule>{})));
}

TEST_CASE("The tuned and the portable schedule need the same workspaces, so a program may mix them") {
  using Portable = OnGpu<DefaultSchedule>;
  const int threshold = Portable().search_atoms_by_row;
  const std::int64_t sel = 20;
  const float unread = 0;
  for (const int n_atoms : {1, threshold, threshold + 1, 1 << 20}) {
    const Systems<Space, float> systems{View<Space, const float**>(&unread, n_atoms, 3)};
    CHECK(search_workspace(systems, {1.0}) == search_workspace(systems, {1.0}, Portable()));
    EnvSearch<float> search{};
    search.n_frames = search.n_types = search.n_blocks = 1;
    search.n_atoms = n_atoms;
    search.sel = &sel;
    CHECK(env_neighbors_workspace<Space>(search) == env_neighbors_workspace<Space>(search, Portable()));
    CHECK(featsum_workspace<Space, float>(n_atoms, 8) == featsum_workspace<Space, float, Portable>(n_atoms, 8));
  }
}

}  // namespace
}  // namespace kmlip::testing
