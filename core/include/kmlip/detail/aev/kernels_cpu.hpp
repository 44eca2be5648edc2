// The AEV and its gradient on a host, or on dual numbers their derivatives along a tangent. A thread takes an atom. Its
// SIMD lanes take the shifts of a radial term, and the triples of an angular one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <kmlip/detail/aev/staging_cpu.hpp>

namespace kmlip::detail {

template <class Scalar, class Number>
struct SimdAev : AevProblem<Scalar> {
  static constexpr int lanes = strip_lanes<Scalar>;
  static constexpr int width = 4;  // The sections of one sweep.
  using Lanes = Simd<Scalar, lanes>;
  using Near = Surroundings<Scalar, Number>;
  using Triples = PackedTriples<Scalar, Number>;
  using Column = typename Triples::Column;

  /// Calls radial(near) for each tile of an atom's neighbours, and angular(near, pair) for each pair of tiles.
  template <class Radial, class Angular>
  void walk(const Candidates& around, const Radial& radial, const Angular& angular) const {
    Near near;
    const auto stage = [&](Slots candidates, int base) { return near.stage(*this, around, candidates, base); };
    for_each_tile_pair<false>(around.size(), stage, [&](const TilePair& pair) {
      if (pair.is_diagonal) {
        near.neighbors.measure_all({0, near.n_neighbors}, this->form.cutoff_function, this->inverse_radial_cutoff);
        radial(near);
      }
      angular(near, pair);
    });
  }

  Pack<Scalar, lanes> radial_shifts_from(int first) const {
    return *reinterpret_cast<const Pack<Scalar, lanes>*>(this->work.radial_shifts + first);
  }

  /// Calls keep(slot, closeness, its power) for one section. Apart, the two long chains overlap better.
  template <class Keep>
  KOKKOS_FORCEINLINE_FUNCTION static void for_powers(const Triples& triples, const Pack<Scalar, 2> direction,
                                                     Scalar exponent, const Keep& keep) {
    alignas(simd_bytes) Column bases;
    alignas(simd_bytes) Scalar logarithms[Triples::capacity];
    for_vectors<lanes>({0, triples.n_slots}, [&](int slot) KMLIP_INLINE {
      bases.set(slot, closeness_of(triples.cosines[slot], triples.sines[slot], direction));
      logarithms[slot] = binary_logarithm(value_of(bases[slot]));
    });
    for_vectors<lanes>({0, triples.n_slots}, [&](int slot) KMLIP_INLINE {
      keep(slot, bases[slot], power_of(bases[slot], logarithms[slot], exponent));
    });
  }
};

template <class Scalar, class Number>
struct SimdAevValues : SimdAev<Scalar, Number> {
  using Base = SimdAev<Scalar, Number>;
  using Base::lanes;
  using Base::width;
  using typename Base::Column;
  using typename Base::Lanes;
  using typename Base::Near;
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
    this->walk(
        this->candidates_of(int(center)), [&](const Near& near) { radial(near, row); },
        [&](const Near& near, const TilePair& pair) {
          triples.pack(*this, near.arms, pair, [&] { angular(triples, row); });
        });
  }

  void radial(const Near& near, Scalar* row) const {
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar eta = *this->radial_eta;
    for (int first = 0; first < n_shifts; first += lanes) {
      const Pack<Scalar, lanes> shifts = this->radial_shifts_from(first);
      for (int k = 0; k < near.n_neighbors; ++k) {
        const Number length = near.neighbors.lengths[k];
        const Number weight = near.neighbors.envelopes[k] * Scalar(0.25);
        Scalar terms[lanes];
        for_lanes<lanes>([&](int lane) KMLIP_INLINE {
          terms[lane] = stored_part(gaussian_of(length + -shifts.lane[lane], eta) * weight);
        });
        Lanes::add_first(row + near.neighbors.species[k] * n_shifts + first, terms, n_shifts - first);
      }
    }
  }

  void angular(const Triples& triples, Scalar* row) const {
    const int n_sections = this->form.n_sections;
    for (int section = 0; section < n_sections; section += width) {
      alignas(simd_bytes) Column factors[width];
      for (int n = 0; n < width; ++n) {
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

  /// Adds a block's terms for two shifts.
  KOKKOS_FORCEINLINE_FUNCTION void sum(const Column& means, const Column (&factors)[width], Slots slots, int shift,
                                       int n_columns, Scalar* target) const {
    const int n_rows = smaller(2, this->form.n_angular_shifts - shift);
    const Scalar centers[2] = {this->work.angular_shifts[shift], this->work.angular_shifts[shift + 1]};
    const Scalar eta = *this->angular_eta;
    Scalar partial[2 * width][lanes] = {};
    for (int first = slots.begin; first < slots.end; first += lanes) {
      for_lanes<lanes>([&](int lane) KMLIP_INLINE {
        const Number gaussians[2] = {gaussian_of(means[first + lane] + -centers[0], eta),
                                     gaussian_of(means[first + lane] + -centers[1], eta)};
        for (int k = 0; k < 2 * width; ++k)
          partial[k][lane] =
              add_stored_product(partial[k][lane], gaussians[k / width], factors[k % width][first + lane]);
      });
    }
    Scalar sums[2 * width];
    for (int k = 0; k < 2 * width; k += lanes) Lanes::store(sums + k, Lanes::row_sums(partial[k], lanes));
    for (int m = 0; m < n_rows; ++m)
      Simd<Scalar, width>::add_first(target + m * this->form.n_sections, sums + m * width, n_columns);
  }
};

template <class Scalar, class Number>
struct SimdAevGradients : SimdAev<Scalar, Number> {
  using Base = SimdAev<Scalar, Number>;
  using Base::lanes;
  using Base::width;
  using typename Base::Column;
  using typename Base::Lanes;
  using typename Base::Near;
  using typename Base::Triples;

  /// A strip pairs several arms j, one to a lane, with one arm k, whose sums stay apart by lane until the end.
  struct ArmSums {
    Scalar as_j[3][aev_arms + lanes];
    Scalar as_k[aev_arms + lanes][3][lanes];
  };

  void operator()(std::int64_t center) const {
    const Candidates around = this->candidates_of(int(center));
    if (this->writes_blank_gradients(around, 0, 1)) return;
    const Scalar* const row = this->features.gradient + center * this->n_features;
    for (int k = 0; k < around.size(); ++k) std::fill_n(this->gradient_of(this->side(around, k)), 3, Scalar(0));
    Triples triples;
    this->walk(
        around, [&](const Near& near) { radial(around, near, row); },
        [&](const Near& near, const TilePair& pair) {
          ArmSums sums;
          const int n_arms = pair.partners.end;
          for (auto& column : sums.as_j) std::fill_n(column, n_arms + lanes, Scalar(0));
          std::fill_n(&sums.as_k[0][0][0], 3 * lanes * (n_arms + lanes), Scalar(0));
          triples.pack(*this, near.arms, pair, [&] { angular(near, triples, row, sums); });
          add_arms(around, near, pair.arms, sums);
          if (!pair.is_diagonal) add_arms(around, near, pair.partners, sums);
        });
  }

  /// Adds a vector of gradients to those of their sides.
  KOKKOS_FORCEINLINE_FUNCTION void add(const Candidates& around, const int* candidates, int count,
                                       const Scalar (&gradients)[3][lanes]) const {
    for (int lane = 0; lane < smaller(int{lanes}, count); ++lane) {
      Scalar* const target = this->gradient_of(this->side(around, candidates[lane]));
      for (int axis = 0; axis < 3; ++axis) target[axis] += gradients[axis][lane];
    }
  }

  void add_arms(const Candidates& around, const Near& near, Slots arms, const ArmSums& sums) const {
    for (int first = arms.begin; first < arms.end; first += lanes) {
      Scalar gradients[3][lanes];
      for (int axis = 0; axis < 3; ++axis)
        Lanes::store(gradients[axis],
                     Lanes::load(sums.as_j[axis] + first) + Lanes::row_sums(sums.as_k[first][axis], 3 * lanes));
      add(around, near.arms.candidates + first, arms.end - first, gradients);
    }
  }

  using Rows = NumberArray<Scalar, aev_candidates * lanes>;
  static void sum_rows(NumberArray<Scalar, lanes>& sums, const Rows& rows, int first) {
    Lanes::store(sums.values, Lanes::row_sums(rows.values + first * lanes, lanes));
  }
  static void sum_rows(NumberArray<Dual<Scalar>, lanes>& sums,
                       const NumberArray<Dual<Scalar>, aev_candidates * lanes>& rows, int first) {
    sum_rows(sums.primals, rows.primals, first);
    sum_rows(sums.tangents, rows.tangents, first);
  }

  void radial(const Candidates& around, const Near& near, const Scalar* row) const {
    const auto& neighbors = near.neighbors;
    const int n_shifts = this->form.n_radial_shifts;
    const Scalar eta = *this->radial_eta;
    alignas(simd_bytes) NumberArray<Number, aev_candidates * lanes> slopes;
    for_vectors<lanes>({0, round_up(near.n_neighbors, lanes) * lanes}, [&](int k) KMLIP_INLINE { slopes.set(k, {}); });
    for (int first = 0; first < n_shifts; first += lanes) {
      const Pack<Scalar, lanes> shifts = this->radial_shifts_from(first);
      for (int k = 0; k < near.n_neighbors; ++k) {
        const Number length = neighbors.lengths[k];
        const Sloped<Number> envelope{neighbors.envelopes[k], neighbors.slopes[k]};
        Scalar weights[lanes];
        Lanes::copy_first(weights, row + neighbors.species[k] * n_shifts + first, n_shifts - first);
        for_lanes<lanes>([&](int lane) KMLIP_INLINE {
          const int place = k * lanes + lane;
          slopes.set(place,
                     slopes[place] + radial_slope_of(length + -shifts.lane[lane], envelope, eta) * weights[lane]);
        });
      }
    }
    for (int first = 0; first < near.n_neighbors; first += lanes) {
      NumberArray<Number, lanes> totals;
      sum_rows(totals, slopes, first);
      Scalar gradients[3][lanes];
      for_lanes<lanes>([&](int lane) KMLIP_INLINE {
        const Number scale = totals[lane] * neighbors.inverses[first + lane] * Scalar(0.25);
        gradients[0][lane] = stored_part(neighbors.x[first + lane] * scale);
        gradients[1][lane] = stored_part(neighbors.y[first + lane] * scale);
        gradients[2][lane] = stored_part(neighbors.z[first + lane] * scale);
      });
      add(around, neighbors.candidates + first, near.n_neighbors - first, gradients);
    }
  }

  struct Contractions {
    alignas(simd_bytes) Column totals, by_mean, by_cosine;

    KOKKOS_FORCEINLINE_FUNCTION Contraction<Number> operator[](int slot) const {
      return {totals[slot], by_mean[slot], by_cosine[slot]};
    }
    KOKKOS_FORCEINLINE_FUNCTION void set(int slot, const Contraction<Number>& sums) {
      totals.set(slot, sums.total);
      by_mean.set(slot, sums.by_mean);
      by_cosine.set(slot, sums.by_cosine);
    }
  };

  void angular(const Near& near, const Triples& triples, const Scalar* row, ArmSums& sums) const {
    Contractions contractions;
    for_vectors<lanes>({0, triples.n_slots + lanes}, [&](int slot) KMLIP_INLINE { contractions.set(slot, {}); });
    for (int section = 0; section < this->form.n_sections; section += width)
      contract(triples, row, section, contractions);
    const Scalar eta = *this->angular_eta;
    const Scalar zeta = *this->zeta;
    const auto& arms = near.arms;
    for (int index = 0; index < triples.n_strips; ++index) {
      const auto strip = triples.strips[index];
      for_lanes<lanes>([&](int lane) KMLIP_INLINE {
        const int j = strip.first_j + lane;
        const int k = strip.k;
        const TripleGradient<Number> pull = arms.pull(j, k, triples.cosines[strip.slot + lane],
                                                      contractions[strip.slot + lane], arms.slopes, eta, zeta);
        const Number along_j = pull.along_j * arms.inverses[j];
        const Number along_k = pull.along_k * arms.inverses[k];
        const auto add = [&](int axis, const auto& components) KMLIP_INLINE {
          sums.as_j[axis][j] +=
              zero_if(lane >= strip.size, stored_part(pull.cross * components[k] + along_j * components[j]));
          sums.as_k[k][axis][lane] +=
              zero_if(lane >= strip.size, stored_part(pull.cross * components[j] + along_k * components[k]));
        };
        add(0, arms.x);
        add(1, arms.y);
        add(2, arms.z);
      });
    }
  }

  void contract(const Triples& triples, const Scalar* row, int section, Contractions& contractions) const {
    alignas(simd_bytes) Column factors[width];
    alignas(simd_bytes) Column slopes[width];
    for (int n = 0; n < width; ++n) {
      const Pack<Scalar, 2> direction = this->work.directions[section + n];
      Base::for_powers(triples, direction, *this->zeta - 1, [&](int slot, Number base, Number lower) KMLIP_INLINE {
        factors[n].set(slot, lower * base);
        slopes[n].set(slot, lower * turn_of(triples.cotangents[slot], direction));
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
