// The four entries of the environment matrix for one slot, and their gradient. On dual numbers the same code gives the
// derivatives of both along a tangent. The CPU and GPU forms share it, apart from the GPU kernel at the end.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/teams.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/detail/math/elementary.hpp>
#include <kmlip/env_mat_arrays.hpp>
#include <stdexcept>
#include <type_traits>

namespace kmlip::detail {

/// The factors that depend only on a slot's distance r. With d the slot's vector, R = (radial, angular d). Each rate is
/// the derivative with respect to r, divided by r, so that a rate times d is the gradient with respect to d.
template <class Number>
struct SlotFactors {
  Number switch_value, radial, angular;
  Number switch_rate, radial_rate, angular_rate;

  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION static SlotFactors of(Number square, Scalar rcut, Scalar inverse_width,
                                                    Scalar protection) {
    const auto [length, guarded_inverse] = Length<Number>::of_square(square);
    Number v = (-length + rcut) * inverse_width;
    if (value_of(v) <= 0 || value_of(v) >= 1) v = Number{} + Scalar(value_of(v) > 0 ? 1 : 0);
    const Number switch_value = v * v * v * ((v * Scalar(6) + Scalar(-15)) * v + Scalar(10));
    const Number v_times_rest = v * (-v + Scalar(1));
    const Number switch_slope = v_times_rest * v_times_rest * (-30 * inverse_width);
    const Number protected_inverse = reciprocal(length + protection);
    // At r = 0, `guarded_inverse` is 0. That keeps the rates finite only if there is a protection.
    const Number inverse = protection == 0 ? protected_inverse : guarded_inverse;
    const Number radial = switch_value * protected_inverse;
    const Number angular = radial * protected_inverse;
    const Number radial_slope = switch_slope * protected_inverse - angular;
    return {switch_value,
            radial,
            angular,
            switch_slope * inverse,
            radial_slope * inverse,
            (radial_slope - angular) * protected_inverse * inverse};
  }
};

/// A kernel with a work item for each slot. It writes the slot's values if ForValues, and otherwise its gradient.
template <class Scalar, class Number, bool ForValues, bool GpuForm>
struct EnvSlots : EnvRows<Scalar> {
  using Quad = Pack<Scalar, 4>;  // Four consecutive numbers, such as a slot's entries of em.
  static constexpr bool is_plain = std::is_same_v<Scalar, Number>;

  Scalar scalar_rcut, inverse_width, scalar_protection;
  bool aligned;  // Whether all arrays of quads are aligned, so that the GPU form can access a quad as one pack.

  explicit EnvSlots(const EnvRows<Scalar>& rows)
      : EnvRows<Scalar>(rows),
        scalar_rcut(Scalar(rows.rcut)),
        inverse_width(Scalar(1 / (rows.rcut - rows.rcut_smth))),
        scalar_protection(Scalar(rows.protection)),
        aligned(is_aligned(rows.davg) && is_aligned(rows.dstd) && is_aligned(rows.em.value) &&
                is_aligned(rows.em.gradient) && is_aligned(rows.em_deriv)) {
    expect_size("the number of rows", rows.n_rows);
    expect_size("the number of slots", rows.n_slots, max_items / larger<std::int64_t>(rows.n_rows, 1));
    if (!(rows.rcut_smth < rows.rcut) || !std::isfinite(rows.rcut - rows.rcut_smth + rows.protection) ||
        rows.protection < 0)
      throw std::invalid_argument(
          "kmlip: rcut_smth must be below rcut, protection must not be negative, and all three must be finite");
  }

  std::int64_t size() const { return this->n_rows * this->n_slots; }

  static bool is_aligned(const Scalar* quads) { return reinterpret_cast<std::uintptr_t>(quads) % alignof(Quad) == 0; }

  // These three functions spell out the four lanes. With a loop, GCC would copy the quad through the stack, which
  // stalls a CPU. `read` returns `absent` in every lane for a null array.
  KOKKOS_FORCEINLINE_FUNCTION Quad read(const Scalar* quads, std::int64_t index, Scalar absent) const {
    if (quads == nullptr) return {{absent, absent, absent, absent}};
    if (GpuForm && aligned) return reinterpret_cast<const Quad*>(quads)[index];
    const Scalar* const quad = quads + 4 * index;
    return {{quad[0], quad[1], quad[2], quad[3]}};
  }

  KOKKOS_FORCEINLINE_FUNCTION void write(Scalar* quads, std::int64_t index, const Quad& quad) const {
    if (GpuForm && aligned) {
      reinterpret_cast<Quad*>(quads)[index] = quad;
      return;
    }
    Scalar* const target = quads + 4 * index;
    target[0] = quad.lane[0];
    target[1] = quad.lane[1];
    target[2] = quad.lane[2];
    target[3] = quad.lane[3];
  }

  KOKKOS_FORCEINLINE_FUNCTION static Quad times(const Quad& a, const Quad& b) {
    return {{a.lane[0] * b.lane[0], a.lane[1] * b.lane[1], a.lane[2] * b.lane[2], a.lane[3] * b.lane[3]}};
  }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(std::int64_t entry) const {
    run(entry, this->nlist[entry] >= 0,
        [&](int k, const Quad& slopes) { write(this->em_deriv, 3 * entry + k, slopes); });
  }

  /// Computes one slot. For the values, the 12 numbers of em_deriv, if wanted, are passed to store_deriv(k, quad) as
  /// three quads. For the gradient, the result is both written and returned.
  template <class StoreDeriv>
  KOKKOS_FORCEINLINE_FUNCTION auto run(std::int64_t entry, bool is_filled, const StoreDeriv& store_deriv) const {
    const auto row = std::uint32_t(entry) / std::uint32_t(this->n_slots);
    const std::int64_t type = this->types[row];
    // This load is issued early, so that it does not wait behind the branches below.
    const Quad incoming = read(ForValues ? nullptr : this->em.gradient, entry, 0);
    auto vector = load_row<Number>(this->rij, entry);
    Number square = vector.dot(vector);
    if (type >= this->n_types) square = square * not_a_number<Scalar>;

    // A NaN vector marks a fault, so it must reach the result even in an empty slot.
    SlotFactors<Number> factors{};
    if (type >= 0 && (is_filled || Kokkos::isnan(value_of(square)))) {
      factors = SlotFactors<Number>::of(square, scalar_rcut, inverse_width, scalar_protection);
    } else {
      vector = {};
    }
    const bool is_known = type >= 0 && type < this->n_types;
    const std::int64_t place = is_known ? entry + (type - row) * this->n_slots : 0;
    const Quad deviations = read(is_known ? this->dstd : nullptr, place, 1);
    const Quad scales{{1 / deviations.lane[0], 1 / deviations.lane[1], 1 / deviations.lane[2], 1 / deviations.lane[3]}};
    if constexpr (ForValues) {
      values(entry, vector, factors, read(is_known && is_plain ? this->davg : nullptr, place, 0), scales, store_deriv);
    } else {
      return gradient(entry, vector, factors, times(incoming, scales));
    }
  }

  template <class StoreDeriv>
  KOKKOS_FORCEINLINE_FUNCTION void values(std::int64_t entry, const Vector3Of<Number>& vector,
                                          const SlotFactors<Number>& factors, const Quad& means, const Quad& scales,
                                          const StoreDeriv& store_deriv) const {
    const Number angular = factors.angular;
    const Quad centred{{stored_part(factors.radial) - means.lane[0], stored_part(angular * vector.x) - means.lane[1],
                        stored_part(angular * vector.y) - means.lane[2],
                        stored_part(angular * vector.z) - means.lane[3]}};
    if (this->em.value != nullptr) write(this->em.value, entry, times(centred, scales));
    if (this->switches.value != nullptr) this->switches.value[entry] = stored_part(factors.switch_value);
    if constexpr (is_plain) {
      if (this->em_deriv == nullptr) return;
      const auto slopes_of = [&](int column, Scalar rate) -> Vector3Of<Scalar> {
        const auto along = [&](int axis, Scalar component) {
          return -(rate * component + (column == axis + 1 ? angular : 0)) * scales.lane[column];
        };
        return {along(0, vector.x), along(1, vector.y), along(2, vector.z)};
      };
      const Vector3Of<Scalar> r = slopes_of(0, factors.radial_rate);
      const Vector3Of<Scalar> x = slopes_of(1, factors.angular_rate * vector.x);
      const Vector3Of<Scalar> y = slopes_of(2, factors.angular_rate * vector.y);
      const Vector3Of<Scalar> z = slopes_of(3, factors.angular_rate * vector.z);
      store_deriv(0, Quad{{r.x, r.y, r.z, x.x}});
      store_deriv(1, Quad{{x.y, x.z, y.x, y.y}});
      store_deriv(2, Quad{{y.z, z.x, z.y, z.z}});
    }
  }

  /// `grad_matrix` is the gradient with respect to R: the incoming gradient of em, divided by dstd.
  KOKKOS_FORCEINLINE_FUNCTION Kokkos::Array<Scalar, 3> gradient(std::int64_t entry, const Vector3Of<Number>& vector,
                                                                const SlotFactors<Number>& factors,
                                                                const Quad& grad_matrix) const {
    const Number along =
        vector.x * grad_matrix.lane[1] + vector.y * grad_matrix.lane[2] + vector.z * grad_matrix.lane[3];
    const Number along_vector = factors.radial_rate * grad_matrix.lane[0] + factors.angular_rate * along +
                                factors.switch_rate * gradient_at(this->switches, entry);
    const Kokkos::Array<Scalar, 3> found{stored_part(along_vector * vector.x + factors.angular * grad_matrix.lane[1]),
                                         stored_part(along_vector * vector.y + factors.angular * grad_matrix.lane[2]),
                                         stored_part(along_vector * vector.z + factors.angular * grad_matrix.lane[3])};
    for (int a = 0; a < 3; ++a) this->rij.gradient[3 * entry + a] = found[a];
    return found;
  }
};

/// The `produce` of SumByNeighbor for env_gradient: computes, stores and returns the gradient of a filled slot.
template <class Scalar, bool GpuForm>
struct FilledSlotGradient {
  EnvSlots<Scalar, Scalar, false, GpuForm> slots;

  KOKKOS_FORCEINLINE_FUNCTION Kokkos::Array<Scalar, 3> operator()(std::int64_t entry) const {
    return slots.run(entry, true, nullptr);
  }
};

/// GPU form of the values where em_deriv is wanted. A thread computes one slot. The team collects em_deriv in scratch
/// memory and then copies it out, so that the writes are coalesced.
template <class Scalar, class Schedule>
struct EnvSlotsGpu {
  using Slots = EnvSlots<Scalar, Scalar, true, true>;
  static constexpr int bytes_per_slot = 12 * sizeof(Scalar);

  Slots slots;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    auto* const staged = fast_scratch_of<Schedule, typename Slots::Quad>(team);
    const std::int64_t first = wide_product(team.league_rank(), team.team_size());
    const auto count = int(smaller<std::int64_t>(team.team_size(), slots.n_rows * slots.n_slots - first));
    const int mine = team.team_rank();
    if (mine < count)
      slots.run(first + mine, slots.nlist[first + mine] >= 0,
                [&](int k, const typename Slots::Quad& quad) { staged[3 * mine + k] = quad; });
    team.team_barrier();
    const auto copy = [&](auto* units, int per_slot) {
      for_team(team, count * per_slot,
               [&](int k) { units[first * per_slot + k] = reinterpret_cast<decltype(units)>(staged)[k]; });
    };
    slots.aligned ? copy(reinterpret_cast<Pack<Scalar>*>(slots.em_deriv), bytes_per_slot / 16)
                  : copy(slots.em_deriv, 12);
  }
};

}  // namespace kmlip::detail
