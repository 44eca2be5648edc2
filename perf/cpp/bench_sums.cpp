// Times the three sums on this build's backend, beside envsum by Kokkos Kernels. Needs no torch.
#include <algorithm>
#include <kmlip/message_passing.hpp>
#include <string>
#include <vector>

#include "check.hpp"
#include "events.hpp"
#include "kokkos_kernels_envsum.hpp"
#include "measure.hpp"
#include "program.hpp"
#include "report.hpp"
#include "tile_table.hpp"
#include "workloads.hpp"

namespace kmlip::perf {
namespace {

template <class Scalar>
void run_case(const Case& sizes, Report& report) {
  const Workload<Scalar> work(sizes);
  const Pairs<Space> pairs = work.grouped.pairs();
  const backend::Schedule schedule = backend::built_schedule();

  // `prepare` allocates what an implementation needs, and returns the call that is timed.
  const auto measure = [&](const char* kernel, const char* implementation, Output output, std::size_t size,
                           const auto& prepare) {
    Array<Scalar*> result;
    const Events whole = watch([&] {
      result = poisoned<Scalar>(std::int64_t(size));
      prepare(result.data())();
    });
    const double error = checked_error(std::string(implementation) + " " + kernel, work, output, result);
    const auto call = prepare(result.data());
    const Timing timing = time_of(call);
    const double floor_ms = std::max(work.bytes() / report.bandwidth_gb_s, work.operations() / report.gflop_s) / 1e6;
    report.add({sizes.name, kernel, implementation, work.features.extent(0), work.sense.extent(0), work.sense.extent(1),
                work.features.extent(1), timing, floor_ms, double(whole.peak_bytes) / (1 << 20), error,
                watch(call).kernels.size()});
  };
  const auto env_at = [&](Scalar* data) {
    return View<Space, Scalar***>(data, work.env.extent(0), work.env.extent(1), work.env.extent(2));
  };
  const auto like = [](const Array<Scalar**>& array, Scalar* data) {
    return View<Space, Scalar**>(data, array.extent(0), array.extent(1));
  };

  measure("envsum", "kmlip", Output::env, work.env.size(), [&](Scalar* data) {
    return [&, data] { envsum(Space(), work.sense, work.features, pairs, env_at(data), schedule); };
  });
  const SortedPairs sorted(work.list.first, work.list.second, work.list.n_atoms);
  const auto with_oracle = [&](auto oracle, Scalar* data) {
    return [&, oracle, data] { oracle(work.sense, work.features, env_at(data)); };
  };
  measure("envsum", "kokkos-kernels-sparse", Output::env, work.env.size(),
          [&](Scalar* data) { return with_oracle(SparseEnvsum<Scalar>(sorted, sizes.n_sensitivities), data); });
  measure("envsum", "kokkos-kernels-batched", Output::env, work.env.size(), [&](Scalar* data) {
    return with_oracle(BatchedEnvsum<Scalar>(sorted, sizes.n_sensitivities, sizes.n_features), data);
  });
  measure("sensesum", "kmlip", Output::sense, work.sense.size(), [&](Scalar* data) {
    return [&, data] { sensesum(Space(), work.env, work.features, pairs, like(work.sense, data), schedule); };
  });
  measure("featsum", "kmlip", Output::features, work.features.size(), [&](Scalar* data) {
    const auto workspace =
        poisoned<std::byte>(featsum_workspace<Space, Scalar>(pairs.by_first.n_items(), sizes.n_features));
    return [&, workspace, data] {
      featsum(Space(), work.env, work.sense, pairs, like(work.features, data), workspace, schedule);
    };
  });
}

}  // namespace
}  // namespace kmlip::perf

int main(int argc, char** argv) {
  using namespace kmlip::perf;
  std::vector<std::string> names(cases.size());
  std::transform(cases.begin(), cases.end(), names.begin(), [](const Case& sizes) { return sizes.name; });
  return run_program(
      {argv, argv + argc}, names, cases.size() - (on_cpu ? 2 : 0),
      [](std::size_t index, auto zero, Report& report) { run_case<decltype(zero)>(cases[index], report); });
}
