// Checks the views of an AEV against its sizes, and turns them into pointers.
#pragma once

#include <cstdint>
#include <kmlip/aev_arrays.hpp>
#include <kmlip/detail/common/view_checks.hpp>

namespace kmlip::detail {

/// `n_vectors` is the number of rows of the geometry, and `n_centers` that of the features.
template <class Scalar, class Space>
Aev<Scalar> checked_pointers(const Aev<Scalar, Space>& views, std::int64_t n_vectors, std::int64_t n_centers) {
  const AevForm& form = views.form;
  return {form,
          required_data("radial_eta", views.radial_eta),
          required_data("radial_shifts", views.radial_shifts, form.n_radial_shifts),
          required_data("angular_eta", views.angular_eta),
          required_data("zeta", views.zeta),
          required_data("angular_shifts", views.angular_shifts, form.n_angular_shifts),
          required_data("sections", views.sections, form.n_sections),
          required_data("species", views.species, views.n_atoms),
          views.n_atoms,
          required_data("geometry", views.geometry, n_vectors, 3),
          optional_data("features", views.features, n_centers, form.n_features()),
          optional_data("status", views.status)};
}

}  // namespace kmlip::detail
