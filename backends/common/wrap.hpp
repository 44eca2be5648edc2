// Turns the plain pointers of a call into the views that the kernels take.
#pragma once

#include <kmlip/backend/neighbors.hpp>
#include <kmlip/backend/runtime.hpp>
#include <kmlip/views.hpp>

#include "runtime.hpp"

namespace kmlip::backend {

/// A null pointer means that the array is left out, and gives a view with no rows. If a later axis is 0, the array has
/// no elements and may be null although it is given, so the view keeps its rows.
template <class Space, class Data, class Pointer, class... Sizes>
View<Space, Data> wrap(Pointer* data, std::int64_t n_rows, Sizes... sizes) {
  using Element = typename View<Space, Data>::value_type;
  const bool absent = data == nullptr && ((sizes > 0) && ...);
  return View<Space, Data>(static_cast<Element*>(data), absent ? 0 : n_rows, sizes...);
}

template <class Space>
Workspace<Space> wrap(const Bytes& bytes) {
  return wrap<Space, std::byte*>(bytes.data, bytes.size);
}

template <class Space>
Segments<Space> wrap(const SizedSegments& data) {
  return {wrap<Space, const std::int64_t*>(data.arrays.ids, data.n_items),
          wrap<Space, const std::int32_t*>(data.arrays.offsets, data.n_segments + 1),
          wrap<Space, const std::int32_t*>(data.arrays.order, data.n_items),
          View<Space, const std::int32_t>(data.arrays.status)};
}

template <class Space>
Pairs<Space> wrap(const SizedPairs& data) {
  return {wrap<Space>(data.by_first), wrap<Space>(data.by_second)};
}

template <class Space, class Scalar>
Systems<Space, Scalar> systems_of(const SizedSystems& data) {
  return {wrap<Space, const Scalar**>(data.arrays.positions, data.n_atoms, 3),
          wrap<Space, const Scalar***>(data.arrays.cells, data.n_cells, 3, 3),
          wrap<Space, const bool**>(data.arrays.pbc, data.n_pbc, 3),
          wrap<Space, const std::int64_t*>(data.arrays.batch, data.n_atoms),
          wrap<Space, const bool*>(data.arrays.mask, data.n_atoms),
          data.arrays.n_systems,
          data.arrays.axes};
}

/// Gives a struct of void pointers its scalar type. The struct holds no scalar by value, so its layout is the same.
template <class Scalar, template <class, class> class Arrays>
Arrays<Scalar, Pointers> typed(const Arrays<void, Pointers>& arrays) {
  return Kokkos::bit_cast<Arrays<Scalar, Pointers>>(arrays);
}

/// Calls action(zero) with a zero of the scalar type.
template <class Action>
auto with_scalar(Precision precision, const Action& action) {
  return precision == Precision::float32 ? action(0.0F) : action(0.0);
}

/// Calls action(space, zero) with the instance for `launch` and a zero of the scalar type.
template <class Action>
void dispatch(const Launch& launch, Precision precision, const Action& action) {
  with_space(launch, [&](auto space) { with_scalar(precision, [&](auto zero) { action(space, zero); }); });
}

}  // namespace kmlip::backend
