// A backend's entry points for <kmlip/equivariant.hpp>.
#pragma once

#include <kmlip/backend/runtime.hpp>
#include <kmlip/equivariant/arrays.hpp>

namespace kmlip::backend {

struct EquivariantTable {
  static constexpr const char* symbol = "kmlip_equivariant";

  void (*spherical_harmonics)(const Launch&, Precision, const SphericalHarmonics<void>&, Derivative);
  void (*bessel_basis)(const Launch&, Precision, const BesselBasis<void>&, Derivative);
  void (*convolve)(const Launch&, Precision, const Convolution<void>&, const ConvolutionLayout&, const SizedPairs&,
                   Derivative);
  void (*contract)(const Launch&, Precision, const SymmetricContraction<void>&, const SizedSegments&, Derivative);
};

}  // namespace kmlip::backend
