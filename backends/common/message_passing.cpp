#include <kmlip/backend/message_passing.hpp>
#include <kmlip/message_passing.hpp>
#include <kmlip/segment_products.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

std::int64_t workspace(const SumCall& call) {
  if (call.sum != Sum::features) return 0;
  return with_scalar(call.precision, [&](auto zero) {
    return featsum_workspace<Kokkos::DefaultExecutionSpace, decltype(zero)>(call.pairs.by_first.n_items,
                                                                            call.n_features);
  });
}

void sum(const Launch& launch, const SumCall& call) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    using Scalar = decltype(zero);
    const SizedPairs& sizes = call.pairs;
    const auto env = wrap<Space, Scalar***>(call.env, sizes.by_first.n_segments, call.n_sensitivities, call.n_features);
    const auto sense = wrap<Space, Scalar**>(call.sense, sizes.by_first.n_items, call.n_sensitivities);
    const auto features = wrap<Space, Scalar**>(call.features, sizes.by_second.n_segments, call.n_features);
    const auto pairs = wrap<Space>(call.pairs);
    switch (call.sum) {
      case Sum::env:
        return envsum(space, sense, features, pairs, env, schedule());
      case Sum::sense:
        return sensesum(space, env, features, pairs, sense, schedule());
      case Sum::features:
        return featsum(space, env, sense, pairs, features, wrap<Space>(call.workspace), schedule());
    }
  });
}

void segment_product(const Launch& launch, const SumCall& call) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    using Scalar = decltype(zero);
    const SizedSegments& sizes = call.pairs.by_first;
    const auto blocks = wrap<Space, Scalar***>(call.env, sizes.n_segments, call.n_sensitivities, call.n_features);
    const auto weights = wrap<Space, Scalar**>(call.sense, sizes.n_items, call.n_sensitivities);
    const auto rows = wrap<Space, Scalar**>(call.features, sizes.n_items, call.n_features);
    if (call.sum == Sum::env) segment_outer(space, weights, rows, wrap<Space>(sizes), blocks, schedule());
    if (call.sum == Sum::sense) segment_dot(space, blocks, rows, wrap<Space>(sizes), weights, schedule());
    if (call.sum == Sum::features) segment_mix(space, blocks, weights, wrap<Space>(sizes), rows, schedule());
  });
}

}  // namespace

KMLIP_EXPORT_TABLE MessagePassingTable kmlip_message_passing() { return {workspace, sum, segment_product}; }

}  // namespace kmlip::backend
