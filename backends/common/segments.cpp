#include <kmlip/backend/segments.hpp>
#include <kmlip/segments.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

template <class Id, class Space>
void group(const Space& space, const GroupCall& call) {
  const SegmentArrays<Space> output{wrap<Space, std::int64_t*>(call.arrays.ids, call.n_items),
                                    wrap<Space, std::int32_t*>(call.arrays.offsets, call.n_segments + 1),
                                    wrap<Space, std::int32_t*>(call.arrays.order, call.n_items),
                                    View<Space, std::int32_t>(call.arrays.status)};
  group_ids(space, wrap<Space, const Id*>(call.given_ids, call.n_items), View<Space, const std::int64_t>(call.count),
            output, wrap<Space>(call.workspace), schedule());
}

void run_group_ids(const Launch& launch, const GroupCall& call) {
  with_space(launch, [&](auto space) {
    call.ids_are_int32 ? group<std::int32_t>(space, call) : group<std::int64_t>(space, call);
  });
}

void run_gather_rows(const Launch& launch, const RowsCall& call) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    using Scalar = decltype(zero);
    gather_rows(space, wrap<Space, const Scalar**>(call.values, call.segments.n_segments, call.n_columns),
                wrap<Space>(call.segments), wrap<Space, Scalar**>(call.output, call.segments.n_items, call.n_columns),
                schedule());
  });
}

std::int64_t sum_workspace(const RowsCall& call) {
  return with_scalar(call.precision, [&](auto zero) {
    return segment_sum_workspace<decltype(zero)>(call.segments.n_items, call.n_columns);
  });
}

void run_segment_sum(const Launch& launch, const RowsCall& call) {
  dispatch(launch, call.precision, [&](auto space, auto zero) {
    using Space = decltype(space);
    using Scalar = decltype(zero);
    segment_sum(space, wrap<Space, const Scalar**>(call.values, call.segments.n_items, call.n_columns),
                wrap<Space>(call.segments),
                wrap<Space, Scalar**>(call.output, call.segments.n_segments, call.n_columns),
                wrap<Space>(call.workspace), schedule());
  });
}

}  // namespace

KMLIP_EXPORT_TABLE SegmentsTable kmlip_segments() {
  return {group_ids_workspace, run_group_ids, run_gather_rows, sum_workspace, run_segment_sum};
}

}  // namespace kmlip::backend
