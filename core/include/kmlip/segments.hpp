// Groups items by id, copies rows from segments to their items, and sums rows from items to their segments.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/view_checks.hpp>
#include <kmlip/detail/segments/gather_and_sum.hpp>
#include <kmlip/detail/segments/radix_sort.hpp>
#include <kmlip/detail/segments/reader.hpp>
#include <kmlip/schedule.hpp>
#include <kmlip/views.hpp>

namespace kmlip {

/// Returns the bytes of workspace that group_ids needs.
inline std::int64_t group_ids_workspace(std::int64_t n_items) {
  return detail::bytes_of<detail::GroupingLayout>(n_items);
}

/// Groups items by their ids, which are int32 or int64 and may come in any order. Each segment lists its items in
/// ascending order. Items from `count` on are padding; leave `count` out if there is none. An id out of range before
/// `count` is a fault, and its item belongs to no segment.
template <class Space, class Id, class Schedule = ScheduleFor<Space>>
void group_ids(const Space& space, View<Space, const Id*> ids, Argument<Space, const std::int64_t> count,
               const SegmentArrays<Space>& output, Workspace<Space> workspace, const Schedule& schedule = {}) {
  const std::int64_t n_items = detail::extent(ids, 0);
  detail::expect_shape("the output ids", output.ids, n_items);
  detail::expect_shape("order", output.order, n_items);
  const detail::Groups sizes = detail::groups_of(output.segments());
  const auto work = detail::lay_out<detail::GroupingLayout>(workspace, n_items);
  detail::launch_range("kmlip::group::read_ids", space, n_items + 1,
                       detail::ReadIds<Id>{ids.data(), count.data(), output.ids.data(), work.keys, output.status.data(),
                                           sizes.n_items, sizes.n_segments});
  detail::group_keys(space, sizes.n_items, sizes.n_segments, output.offsets.data(), output.order.data(), work,
                     schedule);
}

/// Copies to each item the row of its segment: output[k] = values[ids[k]]. Padding gets zeros.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void gather_rows(const Space& space, Argument<Space, const Scalar**> values, const Segments<Space>& segments,
                 View<Space, Scalar**> output, const Schedule& /*schedule*/ = {}) {
  const detail::Groups groups = detail::groups_of(segments);
  const std::int64_t n_columns = detail::extent(output, 1);
  detail::expect_size("the number of columns", n_columns);
  detail::expect_shape("values", values, groups.n_segments, n_columns);
  detail::expect_shape("the output", output, groups.n_items, n_columns);
  detail::expect_contiguous("values", values);
  detail::expect_contiguous("the output", output);
  const detail::RowArguments<Scalar> rows{groups, values.data(), output.data(), {}, int(n_columns)};
  detail::launch_rows<detail::GatherRows, Schedule>("kmlip::gather_rows", space, groups.n_items, rows);
}

/// Returns the bytes of workspace that segment_sum needs.
template <class Scalar>
std::int64_t segment_sum_workspace(std::int64_t n_items, std::int64_t n_columns) {
  const int n_chunks = detail::chunks_in(int(n_items));
  return (n_chunks + detail::chunks_in(n_chunks)) * n_columns * std::int64_t{sizeof(Scalar)};
}

/// Sets output[s] to the sum of values[k] over the items k of segment s. This is the transpose of gather_rows.
template <class Space, class Scalar, class Schedule = ScheduleFor<Space>>
void segment_sum(const Space& space, Argument<Space, const Scalar**> values, const Segments<Space>& segments,
                 View<Space, Scalar**> output, Workspace<Space> workspace, const Schedule& /*schedule*/ = {}) {
  const detail::Groups groups = detail::groups_of(segments);
  const std::int64_t n_columns = detail::extent(output, 1);
  detail::expect_size("the number of columns", n_columns);
  detail::expect_shape("values", values, groups.n_items, n_columns);
  detail::expect_shape("the output", output, groups.n_segments, n_columns);
  detail::expect_contiguous("values", values);
  detail::expect_contiguous("the output", output);
  detail::expect_workspace(workspace, segment_sum_workspace<Scalar>(groups.n_items, n_columns));
  const int n_chunks = detail::chunks_in(groups.n_items);
  auto* const sums = reinterpret_cast<Scalar*>(workspace.data());
  const detail::RowArguments<Scalar> rows{
      groups, values.data(), output.data(), {sums, sums + n_chunks * n_columns}, int(n_columns)};
  // The launch bounds tell the compiler how many registers it may use. Without them it keeps too few loads in flight.
  detail::launch_rows<detail::SumChunks, Schedule, detail::RegisterCap<Schedule::thread_limit, 4>>(
      "kmlip::segment_sum::chunks", space, n_chunks, rows);
  detail::launch_rows<detail::SumChunksSecondLevel, Schedule, detail::RegisterCap<Schedule::thread_limit, 2>>(
      "kmlip::segment_sum::chunks_again", space, detail::chunks_in(n_chunks), rows);
  detail::launch_rows<detail::SumSegments, Schedule>("kmlip::segment_sum::segments", space, groups.n_segments, rows);
}

}  // namespace kmlip
