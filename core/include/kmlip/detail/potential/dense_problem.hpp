// The arguments of the kernel that runs every dense layer of the evaluator, forward and backward, and some of training.
#pragma once

#include <Kokkos_Core.hpp>
#include <cstddef>
#include <cstdint>
#include <kmlip/detail/potential/packed_model.hpp>

namespace kmlip::detail {

/// Rows of a matrix, with a run of columns for each member of a group.
template <class Element>
struct MemberRows {
  Element* data = nullptr;
  std::int64_t row_step = 0;
  std::int64_t member_step = 0;         // With 0, all members read the same columns.
  const std::int32_t* order = nullptr;  // If given, row k lies at row order[k].

  KOKKOS_FORCEINLINE_FUNCTION std::int64_t offset(int row, int member) const {
    return (order != nullptr ? order[row] : row) * row_step + member * member_step;
  }
};

/// For each member: output = activation((bias + input weights + addend) * factors), where every part may be left out.
/// `addend`, `factors` and `slopes` have the layout of `output`, and the first two may be `output` itself.
///
/// Each sum is taken in the order of the weights' rows. So a row's result does not depend on the other
/// rows or on the number of threads, which a BLAS does not promise.
template <class Scalar>
struct Dense {
  MemberRows<const Scalar> input;
  MemberRows<Scalar> output;
  int n_rows = 0, n_members = 1;
  int depth = 0;      // The columns of `input`.
  int n_columns = 0;  // The columns of `output`. With an activation they are whole panels.

  const Scalar* weights = nullptr;
  std::int64_t member_step = 0, panel_step = 0;
  // If given, these list the runs of panel_width rows, or the panels, of the weights that are used.
  const std::int32_t *used_rows = nullptr, *used_panels = nullptr;

  const Scalar* bias = nullptr;  // (members, n_columns in whole panels)
  const Scalar *addend = nullptr, *factors = nullptr;
  Activation activation;
  Scalar* slopes = nullptr;  // Receives the activation's derivatives.

  // Training keeps softplus's inputs in place of its slopes. These two are for float32 in whole panels and packs.
  bool keeps_inputs = false;          // `slopes` receives the activation's inputs.
  const Scalar* slopes_at = nullptr;  // The output is multiplied by softplus's slope at these.

  Dense(MemberRows<const Scalar> input, MemberRows<Scalar> output, int n_rows, int n_columns, int n_members = 1)
      : input(input), output(output), n_rows(n_rows), n_members(n_members), n_columns(n_columns) {}

  Dense& times(const Matrix& matrix, const std::byte* image, int first_member = 0) {
    member_step = matrix.member_step();
    panel_step = matrix.panel_step();
    weights = matrix.values.in<Scalar>(image) + first_member * member_step;
    depth = matrix.n_rows;
    return *this;
  }
  Dense& with_bias(Stored stored, const std::byte* image, int first_member = 0) {
    bias = stored.in<Scalar>(image) + first_member * in_whole_panels(n_columns);
    return *this;
  }
  Dense& plus(const Scalar* array) {
    addend = array;
    return *this;
  }
  Dense& scaled_by(const Scalar* array) {
    factors = array;
    return *this;
  }
  Dense& activated_by(Activation function, Scalar* derivatives) {
    activation = function;
    slopes = derivatives;
    return *this;
  }

  /// The offset in `weights` of the first row of a member's column.
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t column_offset(int member, int column) const {
    const int panel = column / panel_width;
    return (used_panels != nullptr ? used_panels[panel] : panel) * panel_step + member * member_step +
           column % panel_width;
  }
  /// What to add to that for the row `k`, which must be a multiple of panel_width.
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t run_offset(int k) const {
    return std::int64_t{used_rows != nullptr ? used_rows[k / panel_width] * panel_width : k} * panel_width;
  }
  KOKKOS_FORCEINLINE_FUNCTION std::int64_t bias_offset(int member, int column) const {
    return std::int64_t{member} * ((n_columns + panel_width - 1) / panel_width * panel_width) + column;
  }
  KOKKOS_FORCEINLINE_FUNCTION void store(std::int64_t place, Scalar sum) const {
    if (addend != nullptr) sum += addend[place];
    output.data[place] = factors != nullptr ? sum * factors[place] : sum;
  }
};

}  // namespace kmlip::detail
