// gather_rows and segment_sum. Each is the transpose of the other, so one function serves both.
#include <ATen/ops/cat.h>

#include <kmlip/backend/segments.hpp>

#include "dispatch/autograd.hpp"
#include "segments/groups.hpp"

namespace kmlip::ops {
namespace {

using backend::SegmentsTable;

template <bool Sums>
Tensor rows_kernel(const Tensor& values, const Segments& segments) {
  Call call("values", values);
  TORCH_CHECK_VALUE(values.dim() > 0, "values must have at least one dimension; got a scalar");
  Shape items(values.sym_sizes());
  Shape sums = items;
  items[0] = n_items_of(segments);
  sums[0] = segments.n();
  if (!Sums && c10::isIntegralType(values.scalar_type(), true)) {
    expect_shape(call.leader, sums, "(segments, ...)");
    expect_same_device({"ids", segments.ids}, call.leader);
    // Integers have no gradient and no NaN, so torch's own gather serves. A row of zeros at each end takes the padding
    // and the ids that are out of range.
    sums[0] = 1;
    const Tensor zeros = values.new_zeros_symint(sums);
    return at::cat({zeros, values, zeros}).index_select(0, segments.ids.clamp(-1, segments.n()).add(1));
  }
  backend::RowsCall rows{call.precision(),
                         call.values(call.leader, Sums ? items : sums, Sums ? "(items, ...)" : "(segments, ...)"),
                         sized(call, segments),
                         known(c10::multiply_integers(values.sym_sizes().slice(1))),
                         call.result(Sums ? sums : items),
                         {}};
  if (Sums) rows.workspace = call.workspace(&SegmentsTable::segment_sum_workspace, rows);
  call.run(Sums ? &SegmentsTable::segment_sum : &SegmentsTable::gather_rows, rows);
  return std::move(call.results[0]);
}

const Operator gather_rows_op("gather_rows(Tensor values, {}) -> Tensor", rows_kernel<false>);
const Operator segment_sum_op("segment_sum(Tensor values, {}) -> Tensor", rows_kernel<true>);
const Multilinear rows_gradients{&gather_rows_op, &segment_sum_op};

}  // namespace

Tensor gather_rows(const Tensor& values, const Segments& segments) { return gather_rows_op(values, segments); }
Tensor segment_sum(const Tensor& values, const Segments& segments) { return segment_sum_op(values, segments); }

}  // namespace kmlip::ops
