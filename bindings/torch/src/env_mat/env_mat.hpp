// What the operators of the environment matrix share.
#pragma once

#include <array>
#include <kmlip/backend/env_mat.hpp>
#include <tuple>

#include "dispatch/loader.hpp"
#include "dispatch/operator.hpp"

// What an operator on the rows ends with.
#define KMLIP_ROWS_SCHEMA \
  "Tensor nlist, Tensor types, Tensor? davg, Tensor? dstd, float rcut, float rcut_smth, float protection"
#define KMLIP_ROWS_PARAMETERS                                                                                    \
  const Tensor &nlist, const Tensor &types, const OptionalTensor &davg, const OptionalTensor &dstd, double rcut, \
      double rcut_smth, double protection
#define KMLIP_ROWS_FROM_PARAMETERS \
  Rows { nlist, types, tensor_of(davg), tensor_of(dstd), rcut, rcut_smth, protection }

namespace kmlip::ops::env {

using at::Tensor;
using backend::EnvMap;
using backend::EnvMatTable;
using Two = std::tuple<Tensor, Tensor>;
using Three = std::tuple<Tensor, Tensor, Tensor>;

/// Its tensors may be fake until `data` is called.
struct Table {
  Tensor nlist, shifts, status;
  c10::SymInt n_atoms;

  c10::SymInt n_frames() const { return nlist.sym_size(0); }
  c10::SymDimVector slot_vectors() const { return {n_frames(), nlist.sym_size(1), nlist.sym_size(2), 3}; }
  Table checked(const Named& leader) const;
  EnvTable data() const;
};

/// A map takes and gives one array or two. A second result that it does not have is empty.
Two call_map(EnvMap map, const Tensor& first, const OptionalTensor& second, const Table& table);

struct Found {
  Tensor rij, nlist, shifts, dropped, status, outcome;
};

Found search(const Tensor& positions, const Tensor& types, const OptionalTensor& cell, const OptionalTensor& pbc,
             std::array<bool, 3> axes, double rcut, at::IntArrayRef sel, std::int64_t n_types, bool nearest_first,
             bool with_shifts);

struct Arrays {
  Tensor rij, tangent, by_em, by_switches;
  Tensor by_rij, em, switches, em_deriv;
};

/// A result that is not wanted is empty.
struct Rows {
  Tensor nlist, types, davg, dstd;
  double rcut, rcut_smth, protection;

  template <class Handle, class... Leading>
  auto call(const Handle& handle, const Leading&... leading) const {
    return handle.call(leading..., nlist, types, optional_of(davg), optional_of(dstd), rcut, rcut_smth, protection);
  }

  void save(AutogradContext* context, variable_list tensors) const {
    tensors.insert(tensors.end(), {nlist, types, davg, dstd});
    context->save_for_backward(std::move(tensors));
    context->saved_data["lengths"] = std::vector{rcut, rcut_smth, protection};
    context->set_materialize_grads(false);
  }

  static Rows saved(AutogradContext* context, const variable_list& tensors) {
    const std::vector<double> lengths = context->saved_data["lengths"].toDoubleVector();
    const auto own = tensors.end() - 4;
    return {own[0], own[1], own[2], own[3], lengths[0], lengths[1], lengths[2]};
  }

  c10::SymDimVector shape(std::initializer_list<c10::SymInt> per_slot) const {
    c10::SymDimVector sizes(nlist.sym_sizes());
    sizes.insert(sizes.end(), per_slot);
    return sizes;
  }

  Tensor result(bool wanted, std::initializer_list<c10::SymInt> per_slot, const Tensor& like) const {
    return allocate(wanted ? shape(per_slot) : c10::SymDimVector{0}, like);
  }

  void check(const Arrays& arrays) const;
  /// `dense` keeps any copies until the work is enqueued.
  EnvRows<void> data(const Arrays& arrays, variable_list& dense) const;
  void run(Derivative derivative, const Arrays& arrays) const;

 private:
  const Tensor& statistics() const { return davg.defined() ? davg : dstd; }
};

/// The gradient for rij. With a tangent, the changes along it of that gradient, the matrix and the switches.
Three call_derivative(const Tensor& rij, const Tensor& by_em, const Tensor& by_switches, const Tensor& tangent,
                      std::array<bool, 3> wanted, const Rows& rows);

Rows without_derivatives(Rows rows);

/// Nothing for a result that was not wanted, which has one dimension.
inline Tensor if_real(const Tensor& gradient) { return gradient.defined() && gradient.dim() > 1 ? gradient : Tensor(); }

}  // namespace kmlip::ops::env
