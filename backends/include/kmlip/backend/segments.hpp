// A backend's entry points for <kmlip/segments.hpp>.
#pragma once

#include <kmlip/backend/runtime.hpp>

namespace kmlip::backend {

struct GroupCall {
  const void* given_ids;
  bool ids_are_int32;
  const std::int64_t* count;
  std::int64_t n_items;
  std::int64_t n_segments;
  SegmentArrays<Pointers> arrays;
  Bytes workspace;
};

struct RowsCall {
  Precision precision;
  const void* values;
  SizedSegments segments;
  std::int64_t n_columns;
  void* output;
  Bytes workspace;
};

struct SegmentsTable {
  static constexpr const char* symbol = "kmlip_segments";

  std::int64_t (*group_ids_workspace)(std::int64_t n_items);
  void (*group_ids)(const Launch&, const GroupCall&);
  void (*gather_rows)(const Launch&, const RowsCall&);
  std::int64_t (*segment_sum_workspace)(const RowsCall&);
  void (*segment_sum)(const Launch&, const RowsCall&);
};

}  // namespace kmlip::backend
