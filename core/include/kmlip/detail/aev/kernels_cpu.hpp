// CPU form of the AEV and its gradient. On dual numbers the same kernels give the derivatives of both along a tangent.
// One thread computes one atom. Its SIMD lanes run over the shifts in the radial part, and over the triples in the
// angular part.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/aev/staging_cpu.hpp>
#include <kmlip/detail/common/integers.hpp>
#include <kmlip/detail/common/pack.hpp>
#include <kmlip/detail/common/simd.hpp>
#include <kmlip/detail/math/dual.hpp>

namespace kmlip::detail {

/// What the kernels of the values and of the gradients share.
template <class Scalar, class Number>
struct AevKernelCpu : AevProblem<Scalar> {
  static constexpr int lanes = aev_simd_lanes<Scalar>;
  static constexpr int n_pass_sections = 4;  // The number of sections in one pass over the triples.
  using Lanes = Simd<Scalar, lanes>;
  using Tile = AevTileCpu<Scalar, Number>;
  using Triples = PackedTriples<Scalar, Number>;
  using Column = typename Triples::Column;

  /// Calls radial(tile) for each tile of an atom's neighbours, and angular(tile, pair) for each pair of tiles.
  template <class Radial, class Angular>
  void for_each_tile(const Candidates& around, const Radial& radial, const Angular& angular) const {
    Tile tile;
    const auto stage = [&](Slots candidates, int base) { return tile.stage(*this, around, candidates, base); };
    for_each_tile_pair<false>(around.size(), stage, [&](const TilePair& pair) {
      if (pair.is_diagonal) {
        tile.neighbors.compute_envelopes({0, tile.n_neighbors}, this->form.cutoff_function,
                                         this->inverse_radial_cutoff);
        radial(tile);
      }
      angular(tile, pair);
    });
  }

  Pack<Scalar, lanes> radial_shifts_from(int first) const { return pack_at<lanes>(this->work.radial_shifts + first); }

  /// Calls keep(slot, base, base^exponent) for each triple, where base is the angular base of one section. Separate
  /// loops for the logarithm and the power let the CPU overlap their iterations.
  template <class Keep>
  KOKKOS_FORCEINLINE_FUNCTION static void for_powers(const Triples& triples, const Pack<Scalar, 2> direction,
                                                     Scalar exponent, const Keep& keep) {
    alignas(simd_bytes) Column bases;
    alignas(simd_bytes) Scalar logarithms[Triples::capacity];
    for_vectors<lanes>({0, triples.n_slots}, [&](int slot) KMLIP_INLINE {
      bases.set(slot, angular_base_of(triples.cosines[slot], triples.sines[slot], direction));
      logarithms[slot] = binary_logarithm(value_of(bases[slot]));
    });
    for_vectors<lanes>({0, triples.n_slots}, [&](int slot) KMLIP_INLINE {
      keep(slot, bases[slot], power_of(bases[slot], logarithms[slot], exponent));
    });
  }
};

/// Writes an atom's row of features.
template <class Scalar, class Number>
struct AevValuesCpu : AevKernelCpu<Scalar, Number> {
  using Base = AevKernelCpu<Scalar, Number>;
  using Base::lanes;
  using Base::n_pass_sections;
  using typename Base::Column;
  using typename Base::Lanes;
  using typename Base::Tile;
  using typename Base::Triples;

  void operator()(std::int64_t center) const {
    const std::int32_t faults = this->faults_of(int(center));
    Scalar* const row = this->features.value + center * this->n_features;
    if (faults != 0) {
      std::fill_n(row, this->n_features, not_a_number<Scalar>);
      return this->report(faults);
    }
    std::fill_n(row, this->n_features, Scalar(0));
    if (this->species[center] < 0) return;
    Triples triples;
    this->for_each_tile(
        this->candidates_of(int(center)), [&](const Tile& tile) { radial(tile, row); },
        [&](const Tile& tile, const TilePair& pair) {
          triples.pack(*this, tile.angular_neighbors, pair, [&] { angular(triples, row); });
        });
  }

  void radial(const Tile& tile, Scalar* row) const {
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar eta = *this->radial_eta;
    for (int first = 0; first < n_shifts; first += lanes) {
      const Pack<Scalar, lanes> shifts = this->radial_shifts_from(first);
      for (int k = 0; k < tile.n_neighbors; ++k) {
        const Number length = tile.neighbors.lengths[k];
        const Number weight = tile.neighbors.envelopes[k] * Scalar(0.25);
        Scalar terms[lanes];
        for_lanes<lanes>([&](int lane) KMLIP_INLINE {
          terms[lane] = stored_part(gaussian_of(length + -shifts.lane[lane], eta) * weight);
        });
        Lanes::add_first(row + tile.neighbors.species[k] * n_shifts + first, terms, n_shifts - first);
      }
    }
  }

  void angular(const Triples& triples, Scalar* row) const {
    const int n_sections = this->form.n_sections;
    for (int section = 0; section < n_sections; section += n_pass_sections) {
      alignas(simd_bytes) Column factors[n_pass_sections];
      for (int n = 0; n < n_pass_sections; ++n) {
        Base::for_powers(triples, this->work.directions[section + n], *this->zeta,
                         [&](int slot, Number /*base*/, Number power)
                             KMLIP_INLINE { factors[n].set(slot, power * triples.weights[slot]); });
      }
      for (int index = 0; index < triples.n_blocks; ++index) {
        const auto [feature, slots] = triples.blocks[index];
        for (int shift = 0; shift < this->form.n_angular_shifts; shift += 2)
          sum(triples.means, factors, slots, shift, n_sections - section, row + feature + shift * n_sections + section);
      }
    }
  }

  /// Adds the terms of one block of triples to the features of two shifts and up to four sections.
  KOKKOS_FORCEINLINE_FUNCTION void sum(const Column& means, const Column (&factors)[n_pass_sections], Slots slots,
                                       int shift, int n_columns, Scalar* target) const {
    const int n_rows = smaller(2, this->form.n_angular_shifts - shift);
    const Scalar centers[2] = {this->work.angular_shifts[shift], this->work.angular_shifts[shift + 1]};
    const Scalar eta = *this->angular_eta;
    Scalar partial[2 * n_pass_sections][lanes] = {};
    for (int first = slots.begin; first < slots.end; first += lanes) {
      for_lanes<lanes>([&](int lane) KMLIP_INLINE {
        const Number gaussians[2] = {gaussian_of(means[first + lane] + -centers[0], eta),
                                     gaussian_of(means[first + lane] + -centers[1], eta)};
        for (int k = 0; k < 2 * n_pass_sections; ++k)
          partial[k][lane] = add_stored_product(partial[k][lane], gaussians[k / n_pass_sections],
                                                factors[k % n_pass_sections][first + lane]);
      });
    }
    Scalar sums[2 * n_pass_sections];
    for (int k = 0; k < 2 * n_pass_sections; k += lanes) Lanes::store(sums + k, Lanes::row_sums(partial[k], lanes));
    for (int m = 0; m < n_rows; ++m)
      Simd<Scalar, n_pass_sections>::add_first(target + m * this->form.n_sections, sums + m * n_pass_sections,
                                               n_columns);
  }
};

/// Writes the gradient with respect to the vector of each of an atom's edges.
template <class Scalar, class Number>
struct AevGradientsCpu : AevKernelCpu<Scalar, Number> {
  using Base = AevKernelCpu<Scalar, Number>;
  using Base::lanes;
  using Base::n_pass_sections;
  using typename Base::Column;
  using typename Base::Lanes;
  using typename Base::Tile;
  using typename Base::Triples;

  /// The gradients of the angular neighbours. A group of triples has a different j in each lane but a single k, so the
  /// sums for k are kept lane by lane, and added up only at the end.
  struct AngularSums {
    Scalar as_j[3][aev_tile_angular + lanes];
    Scalar as_k[aev_tile_angular + lanes][3][lanes];
  };

  void operator()(std::int64_t center) const {
    const Candidates around = this->candidates_of(int(center));
    if (this->writes_blank_gradients(around, 0, 1)) return;
    const Scalar* const row = this->features.gradient + center * this->n_features;
    for (int k = 0; k < around.size(); ++k) std::fill_n(this->gradient_of(this->edge(around, k)), 3, Scalar(0));
    Triples triples;
    this->for_each_tile(
        around, [&](const Tile& tile) { radial(around, tile, row); },
        [&](const Tile& tile, const TilePair& pair) {
          AngularSums sums;
          const int n_angular = pair.partners.end;
          for (auto& column : sums.as_j) std::fill_n(column, n_angular + lanes, Scalar(0));
          std::fill_n(&sums.as_k[0][0][0], 3 * lanes * (n_angular + lanes), Scalar(0));
          triples.pack(*this, tile.angular_neighbors, pair, [&] { angular(tile, triples, row, sums); });
          add_angular_sums(around, tile, pair.own, sums);
          if (!pair.is_diagonal) add_angular_sums(around, tile, pair.partners, sums);
        });
  }

  /// Adds the gradients in the first `count` lanes to the edges of their candidates.
  KOKKOS_FORCEINLINE_FUNCTION void add(const Candidates& around, const int* candidates, int count,
                                       const Scalar (&gradients)[3][lanes]) const {
    for (int lane = 0; lane < smaller(int{lanes}, count); ++lane) {
      Scalar* const target = this->gradient_of(this->edge(around, candidates[lane]));
      for (int axis = 0; axis < 3; ++axis) target[axis] += gradients[axis][lane];
    }
  }

  /// Adds the sums of a range of angular neighbours to the gradients of their edges.
  void add_angular_sums(const Candidates& around, const Tile& tile, Slots range, const AngularSums& sums) const {
    for (int first = range.begin; first < range.end; first += lanes) {
      Scalar gradients[3][lanes];
      for (int axis = 0; axis < 3; ++axis)
        Lanes::store(gradients[axis],
                     Lanes::load(sums.as_j[axis] + first) + Lanes::row_sums(sums.as_k[first][axis], 3 * lanes));
      add(around, tile.angular_neighbors.candidates + first, range.end - first, gradients);
    }
  }

  /// A row for each neighbour, with a partial sum in each lane. sum_rows totals `lanes` rows from `first` on.
  using Rows = NumberArray<Scalar, aev_tile_candidates * lanes>;
  static void sum_rows(NumberArray<Scalar, lanes>& sums, const Rows& rows, int first) {
    Lanes::store(sums.values, Lanes::row_sums(rows.values + first * lanes, lanes));
  }
  static void sum_rows(NumberArray<Dual<Scalar>, lanes>& sums,
                       const NumberArray<Dual<Scalar>, aev_tile_candidates * lanes>& rows, int first) {
    sum_rows(sums.primals, rows.primals, first);
    sum_rows(sums.tangents, rows.tangents, first);
  }

  void radial(const Candidates& around, const Tile& tile, const Scalar* row) const {
    const auto& neighbors = tile.neighbors;
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar eta = *this->radial_eta;
    alignas(simd_bytes) NumberArray<Number, aev_tile_candidates * lanes> slopes;
    for_vectors<lanes>({0, round_up(tile.n_neighbors, lanes) * lanes}, [&](int k) KMLIP_INLINE { slopes.set(k, {}); });
    for (int first = 0; first < n_shifts; first += lanes) {
      const Pack<Scalar, lanes> shifts = this->radial_shifts_from(first);
      for (int k = 0; k < tile.n_neighbors; ++k) {
        const Number length = neighbors.lengths[k];
        const ValueAndSlope<Number> envelope{neighbors.envelopes[k], neighbors.slopes[k]};
        Scalar weights[lanes];
        Lanes::copy_first(weights, row + neighbors.species[k] * n_shifts + first, n_shifts - first);
        for_lanes<lanes>([&](int lane) KMLIP_INLINE {
          const int place = k * lanes + lane;
          slopes.set(place,
                     slopes[place] + radial_slope_of(length + -shifts.lane[lane], envelope, eta) * weights[lane]);
        });
      }
    }
    for (int first = 0; first < tile.n_neighbors; first += lanes) {
      NumberArray<Number, lanes> totals;
      sum_rows(totals, slopes, first);
      Scalar gradients[3][lanes];
      for_lanes<lanes>([&](int lane) KMLIP_INLINE {
        const Number scale = totals[lane] * neighbors.inverses[first + lane] * Scalar(0.25);
        gradients[0][lane] = stored_part(neighbors.x[first + lane] * scale);
        gradients[1][lane] = stored_part(neighbors.y[first + lane] * scale);
        gradients[2][lane] = stored_part(neighbors.z[first + lane] * scale);
      });
      add(around, neighbors.candidates + first, tile.n_neighbors - first, gradients);
    }
  }

  /// A Contraction for each packed triple, with one array for each member.
  struct Contractions {
    alignas(simd_bytes) Column totals, grad_mean, grad_cosine;

    KOKKOS_FORCEINLINE_FUNCTION Contraction<Number> operator[](int slot) const {
      return {totals[slot], grad_mean[slot], grad_cosine[slot]};
    }
    KOKKOS_FORCEINLINE_FUNCTION void set(int slot, const Contraction<Number>& sums) {
      totals.set(slot, sums.total);
      grad_mean.set(slot, sums.grad_mean);
      grad_cosine.set(slot, sums.grad_cosine);
    }
  };

  /// Adds the gradients of the packed triples to `sums`. `row` is the incoming gradient of the atom's features.
  void angular(const Tile& tile, const Triples& triples, const Scalar* row, AngularSums& sums) const {
    Contractions contractions;
    for_vectors<lanes>({0, triples.n_slots + lanes}, [&](int slot) KMLIP_INLINE { contractions.set(slot, {}); });
    for (int section = 0; section < this->form.n_sections; section += n_pass_sections)
      contract(triples, row, section, contractions);
    const Scalar eta = *this->angular_eta;
    const Scalar zeta = *this->zeta;
    const auto& neighbors = tile.angular_neighbors;
    for (int index = 0; index < triples.n_groups; ++index) {
      const auto group = triples.groups[index];
      for_lanes<lanes>([&](int lane) KMLIP_INLINE {
        const int j = group.first_j + lane;
        const int k = group.k;
        const TripleGradient<Number> gradient = neighbors.triple_gradient(
            j, k, triples.cosines[group.slot + lane], contractions[group.slot + lane], neighbors.slopes, eta, zeta);
        const Number along_j = gradient.along_j * neighbors.inverses[j];
        const Number along_k = gradient.along_k * neighbors.inverses[k];
        const auto add = [&](int axis, const auto& components) KMLIP_INLINE {
          sums.as_j[axis][j] +=
              zero_if(lane >= group.size, stored_part(gradient.cross * components[k] + along_j * components[j]));
          sums.as_k[k][axis][lane] +=
              zero_if(lane >= group.size, stored_part(gradient.cross * components[j] + along_k * components[k]));
        };
        add(0, neighbors.x);
        add(1, neighbors.y);
        add(2, neighbors.z);
      });
    }
  }

  /// Adds the features of four sections from `section` on, with all shifts, to each triple's contraction.
  void contract(const Triples& triples, const Scalar* row, int section, Contractions& contractions) const {
    alignas(simd_bytes) Column factors[n_pass_sections];
    alignas(simd_bytes) Column slopes[n_pass_sections];
    for (int n = 0; n < n_pass_sections; ++n) {
      const Pack<Scalar, 2> direction = this->work.directions[section + n];
      Base::for_powers(triples, direction, *this->zeta - 1,
                       [&](int slot, Number base, Number lower_power) KMLIP_INLINE {
                         factors[n].set(slot, lower_power * base);
                         slopes[n].set(slot, lower_power * section_slope_of(triples.cotangents[slot], direction));
                       });
    }
    const Scalar eta = *this->angular_eta;
    for (int index = 0; index < triples.n_blocks; ++index) {
      const auto block = triples.blocks[index];
      for (int m = 0; m < this->form.n_angular_shifts; ++m) {
        const Scalar center = this->angular_shifts[m];
        const Pack<Scalar, 4> weights = quad_from(row + block.feature + m * this->form.n_sections + section,
                                                  this->form.n_sections - section, this->in_quads);
        for_vectors<lanes>(block.slots, [&](int slot) KMLIP_INLINE {
          Contraction<Number> sums = contractions[slot];
          const Number offset = triples.means[slot] + -center;
          sums.add(
              offset, gaussian_of(offset, eta), weights, [&](int n) KMLIP_INLINE { return factors[n][slot]; },
              [&](int n) KMLIP_INLINE { return slopes[n][slot]; });
          contractions.set(slot, sums);
        });
      }
    }
  }
};

}  // namespace kmlip::detail
