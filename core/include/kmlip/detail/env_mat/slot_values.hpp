// The environment matrix of a slot and its gradient, or on dual numbers their derivatives along a tangent.
#pragma once

#include <cmath>
#include <cstdint>
#include <kmlip/detail/common/checks.hpp>
#include <kmlip/detail/common/launch.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/math/dual.hpp>
#include <kmlip/env_mat_arrays.hpp>

namespace kmlip::detail {

/// R = (radial, angular d). The rates are derivatives for r, over r.
template <class Number>
struct SlotFactors {
  Number weight, radial, angular;
  Number weight_rate, radial_rate, angular_rate;

  template <class Scalar>
  KOKKOS_FORCEINLINE_FUNCTION static SlotFactors of(Number square, Scalar rcut, Scalar inverse_width,
                                                    Scalar protection) {
    const auto [length, guarded_inverse] = Length<Number>::of_square(square);
    Number rise = (-length + rcut) * inverse_width;
    if (value_of(rise) <= 0 || value_of(rise) >= 1) rise = Number{} + Scalar(value_of(rise) > 0 ? 1 : 0);
    const Number weight = rise * rise * rise * ((rise * Scalar(6) + Scalar(-15)) * rise + Scalar(10));
    const Number bump = rise * (-rise + Scalar(1));
    const Number weight_slope = bump * bump * (-30 * inverse_width);
    const Number damped = reciprocal(length + protection);
    const Number inverse = protection == 0 ? damped : guarded_inverse;
    const Number radial = weight * damped;
    const Number angular = radial * damped;
    const Number radial_slope = weight_slope * damped - angular;
    return {weight,
            radial,
            angular,
            weight_slope * inverse,
            radial_slope * inverse,
            (radial_slope - angular) * damped * inverse};
  }
};

/// Gives the values of a slot, or else its gradient.
template <class Scalar, class Number, bool ForValues, bool Tiled>
struct EnvSlots : EnvRows<Scalar> {
  using Quad = Pack<Scalar, 4>;
  static constexpr bool is_plain = std::is_same_v<Scalar, Number>;

  Scalar outer, inverse_width, margin;
  bool aligned;  // Whether quads can be accessed whole, as the GPU form does.

  explicit EnvSlots(const EnvRows<Scalar>& rows)
      : EnvRows<Scalar>(rows),
        outer(Scalar(rows.rcut)),
        inverse_width(Scalar(1 / (rows.rcut - rows.rcut_smth))),
        margin(Scalar(rows.protection)),
        aligned(is_aligned(rows.davg) && is_aligned(rows.dstd) && is_aligned(rows.em.value) &&
                is_aligned(rows.em.gradient) && is_aligned(rows.em_deriv)) {
    expect_size("the number of rows", rows.n_rows);
    expect_size("the number of slots", rows.n_slots, max_items / larger<std::int64_t>(rows.n_rows, 1));
    if (!(rows.rcut_smth < rows.rcut) || !std::isfinite(rows.rcut - rows.rcut_smth + rows.protection) ||
        rows.protection < 0)
      throw std::invalid_argument(
          "kmlip: rcut_smth must be below rcut, protection not negative, and all of them finite");
  }

  std::int64_t size() const { return this->n_rows * this->n_slots; }

  static bool is_aligned(const Scalar* quads) { return reinterpret_cast<std::uintptr_t>(quads) % alignof(Quad) == 0; }

  // Nothing here loops over a quad: GCC would copy it by way of the stack, and a host then stalls on it.
  KOKKOS_FORCEINLINE_FUNCTION Quad read(const Scalar* quads, std::int64_t index, Scalar absent) const {
    if (quads == nullptr) return {{absent, absent, absent, absent}};
    if (Tiled && aligned) return reinterpret_cast<const Quad*>(quads)[index];
    const Scalar* const quad = quads + 4 * index;
    return {{quad[0], quad[1], quad[2], quad[3]}};
  }

  KOKKOS_FORCEINLINE_FUNCTION void write(Scalar* quads, std::int64_t index, const Quad& quad) const {
    if (Tiled && aligned) {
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

  /// Any em_deriv goes to keep(k, quad), for its three quads. A gradient is returned as well as written.
  template <class Keep>
  KOKKOS_FORCEINLINE_FUNCTION auto run(std::int64_t entry, bool is_named, const Keep& keep) const {
    const auto row = std::uint32_t(entry) / std::uint32_t(this->n_slots);
    const std::int64_t type = this->types[row];
    // Loaded early, so that it does not wait behind the branches below.
    const Quad incoming = read(ForValues ? nullptr : this->em.gradient, entry, 0);
    auto vector = load_row<Number>(this->rij, entry);
    Number square = vector.dot(vector);
    if (type >= this->n_types) square = square * not_a_number<Scalar>;

    // NaN is a fault, which shows in an empty slot too.
    SlotFactors<Number> factors{};
    if (type >= 0 && (is_named || Kokkos::isnan(value_of(square)))) {
      factors = SlotFactors<Number>::of(square, outer, inverse_width, margin);
    } else {
      vector = {};
    }
    const bool is_known = type >= 0 && type < this->n_types;
    const std::int64_t place = is_known ? entry + (type - row) * this->n_slots : 0;
    const Quad deviations = read(is_known ? this->dstd : nullptr, place, 1);
    const Quad scales{{1 / deviations.lane[0], 1 / deviations.lane[1], 1 / deviations.lane[2], 1 / deviations.lane[3]}};
    if constexpr (ForValues) {
      values(entry, vector, factors, read(is_known && is_plain ? this->davg : nullptr, place, 0), scales, keep);
    } else {
      return gradient(entry, vector, factors, times(incoming, scales));
    }
  }

  template <class Keep>
  KOKKOS_FORCEINLINE_FUNCTION void values(std::int64_t entry, const Vector3Of<Number>& vector,
                                          const SlotFactors<Number>& factors, const Quad& means, const Quad& scales,
                                          const Keep& keep) const {
    const Number angular = factors.angular;
    const Quad centred{{stored_part(factors.radial) - means.lane[0], stored_part(angular * vector.x) - means.lane[1],
                        stored_part(angular * vector.y) - means.lane[2],
                        stored_part(angular * vector.z) - means.lane[3]}};
    if (this->em.value != nullptr) write(this->em.value, entry, times(centred, scales));
    if (this->switches.value != nullptr) this->switches.value[entry] = stored_part(factors.weight);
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
      keep(0, Quad{{r.x, r.y, r.z, x.x}});
      keep(1, Quad{{x.y, x.z, y.x, y.y}});
      keep(2, Quad{{y.z, z.x, z.y, z.z}});
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION Kokkos::Array<Scalar, 3> gradient(std::int64_t entry, const Vector3Of<Number>& vector,
                                                                const SlotFactors<Number>& factors,
                                                                const Quad& weights) const {
    const Number along = vector.x * weights.lane[1] + vector.y * weights.lane[2] + vector.z * weights.lane[3];
    const Number stretch = factors.radial_rate * weights.lane[0] + factors.angular_rate * along +
                           factors.weight_rate * gradient_at(this->switches, entry);
    const Kokkos::Array<Scalar, 3> found{stored_part(stretch * vector.x + factors.angular * weights.lane[1]),
                                         stored_part(stretch * vector.y + factors.angular * weights.lane[2]),
                                         stored_part(stretch * vector.z + factors.angular * weights.lane[3])};
    for (int a = 0; a < 3; ++a) this->rij.gradient[3 * entry + a] = found[a];
    return found;
  }
};

template <class Scalar, bool Tiled>
struct FilledSlotGradient {
  EnvSlots<Scalar, Scalar, false, Tiled> slots;

  KOKKOS_FORCEINLINE_FUNCTION Kokkos::Array<Scalar, 3> operator()(std::int64_t entry) const {
    return slots.run(entry, true, nullptr);
  }
};

/// Passes em_deriv through scratch, so that neighbouring threads write neighbouring bytes of it.
template <class Scalar, class Schedule>
struct EnvSlotTiles {
  using Slots = EnvSlots<Scalar, Scalar, true, true>;
  static constexpr int bytes_per_slot = 12 * sizeof(Scalar);

  Slots slots;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    auto* const staged = tiles_of<Schedule, typename Slots::Quad>(team);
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
