// The constants of an AEV: their checks, and those of the published models.
#include <ATen/ops/tensor.h>

#include <kmlip/aev_arrays.hpp>
#include <numbers>

#include "aev/aev.hpp"

namespace kmlip::ops {

void fields(AevConstants& constants, auto&& field) {
  field("float radial_cutoff", constants.radial_cutoff);
  field("float radial_eta", constants.radial_eta);
  field("float[] radial_shifts", constants.radial_shifts);
  field("float angular_cutoff", constants.angular_cutoff);
  field("float angular_eta", constants.angular_eta);
  field("float zeta", constants.zeta);
  field("float[] angular_shifts", constants.angular_shifts);
  field("float[] sections", constants.sections);
}

namespace {

/// Equal steps that leave out `stop`. They are rounded to float32, as the published weights had them.
std::vector<double> steps(double start, double stop, int count) {
  std::vector<double> values(count);
  for (int k = 0; k < count; ++k) values[k] = float(start + k * (stop - start) / count);
  return values;
}

std::vector<double> sections(int count) {
  const double first = std::numbers::pi / count / 2;
  return steps(first, first + std::numbers::pi, count);
}

AevConstants aev_preset(const std::string& name) {
  if (name == "ani1x") return {5.2, 16.0F, steps(0.9, 5.2, 16), 3.5, 8.0F, 32.0F, steps(0.9, 3.5, 4), sections(8)};
  TORCH_CHECK_VALUE(name == "ani2x", "name must be 'ani1x' or 'ani2x'; got '", name, "'");
  return {5.1, 19.7F, steps(0.8, 5.1, 16), 3.5, 12.5F, 14.1F, steps(0.8, 3.5, 8), sections(4)};
}

/// Checks the values of the constants. That reads from the device, so it is done at construction and not in each call.
void check_aev_terms(const AevTerms& terms, const std::string& cutoff_function) {
  TORCH_CHECK_VALUE(terms.n_species >= 1 && terms.n_species <= max_species, "n_species must be from 1 to ", max_species,
                    "; got ", terms.n_species);
  expect_positive("radial_cutoff", terms.radial_cutoff);
  expect_positive("angular_cutoff", terms.angular_cutoff);
  TORCH_CHECK_VALUE(cutoff_function == "cosine" || cutoff_function == "smooth",
                    "cutoff_function must be 'cosine' or 'smooth'; got '", cutoff_function, "'");
  for (const Named& single :
       {Named{"radial_eta", terms.radial_eta}, Named{"angular_eta", terms.angular_eta}, Named{"zeta", terms.zeta}}) {
    const Tensor& value = single.tensor;
    TORCH_CHECK_VALUE(value.numel() == 1 && value.isfinite().logical_and(value.ge(0)).item<bool>(), single.name,
                      " must be one finite number, not negative; got ", listed(value));
  }
  for (const Named& list : {Named{"radial_shifts", terms.radial_shifts}, Named{"angular_shifts", terms.angular_shifts},
                            Named{"sections", terms.sections}}) {
    TORCH_CHECK_VALUE(list.tensor.numel() > 0 && list.tensor.isfinite().all().item<bool>(), list.name,
                      " must hold finite numbers, at least one; got ", listed(list.tensor));
  }
}

const Operator aev_preset_op("_aev_preset(str name) -> ({})", aev_preset, {.composite = true});
const Operator check_aev_terms_op("_check_aev_terms({}, str cutoff_function) -> ()", check_aev_terms,
                                  {.composite = true});

}  // namespace

AEV::AEV(std::int64_t n_species, const AevConstants& constants, const std::string& cutoff_function,
         at::TensorOptions options) {
  const auto rounded = [&](at::ArrayRef<double> values) {
    return at::tensor(values, at::kDouble).to(options.device(), options.dtype());
  };
  terms_ = {rounded(constants.radial_eta),
            rounded(constants.radial_shifts),
            rounded(constants.angular_eta),
            rounded(constants.zeta),
            rounded(constants.angular_shifts),
            rounded(constants.sections),
            n_species,
            constants.radial_cutoff,
            constants.angular_cutoff,
            cutoff_function == "smooth"};
  check_aev_terms(terms_, cutoff_function);
}

AEV AEV::ani1x(std::int64_t n_species, const std::string& cutoff_function) {
  return {n_species, aev_preset("ani1x"), cutoff_function};
}
AEV AEV::ani2x(std::int64_t n_species, const std::string& cutoff_function) {
  return {n_species, aev_preset("ani2x"), cutoff_function};
}

AEV AEV::to(at::TensorOptions options) const {
  AEV moved = *this;
  fields(moved.terms_, MoveTo{options});
  return moved;
}

std::int64_t AEV::n_features() const {
  const auto size_of = [](const Tensor& values) { return int(values.numel()); };
  const AevForm form{int(terms_.n_species),
                     size_of(terms_.radial_shifts),
                     size_of(terms_.angular_shifts),
                     size_of(terms_.sections),
                     0,
                     0,
                     CutoffFunction::cosine};
  return form.n_features();
}

}  // namespace kmlip::ops
