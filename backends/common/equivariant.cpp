#include <kmlip/backend/equivariant.hpp>
#include <kmlip/equivariant.hpp>

#include "tiles.hpp"
#include "wrap.hpp"

namespace kmlip::backend {
namespace {

void run_harmonics(const Launch& launch, Precision precision, const SphericalHarmonics<void>& arrays,
                   Derivative derivative) {
  dispatch(launch, precision,
           [&](auto space, auto zero) { spherical_harmonics(space, typed<decltype(zero)>(arrays), derivative); });
}

void run_bessel(const Launch& launch, Precision precision, const BesselBasis<void>& arrays, Derivative derivative) {
  dispatch(launch, precision,
           [&](auto space, auto zero) { bessel_basis(space, typed<decltype(zero)>(arrays), derivative); });
}

void run_convolution(const Launch& launch, Precision precision, const Convolution<void>& arrays,
                     const ConvolutionLayout& layout, const SizedPairs& pairs, Derivative derivative) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    convolve(space, typed<decltype(zero)>(arrays), layout, wrap<decltype(space)>(pairs), derivative, schedule());
  });
}

void run_contraction(const Launch& launch, Precision precision, const SymmetricContraction<void>& arrays,
                     const SizedSegments& elements, Derivative derivative) {
  dispatch(launch, precision, [&](auto space, auto zero) {
    contract(space, typed<decltype(zero)>(arrays), wrap<decltype(space)>(elements), derivative, schedule());
  });
}

}  // namespace

KMLIP_EXPORT_TABLE EquivariantTable kmlip_equivariant() {
  return {run_harmonics, run_bessel, run_convolution, run_contraction};
}

}  // namespace kmlip::backend
