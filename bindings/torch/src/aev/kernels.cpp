// The AEV and its two derivatives. Each operator takes padded molecules, or with `first` the vectors of a list.
#include <kmlip/backend/aev.hpp>

#include "aev/aev.hpp"
#include "dispatch/autograd.hpp"

namespace kmlip::ops {
namespace {

struct AevSetting {
  Tensor species;
  AevTerms terms;
  Pairs pairs;
};

void fields(AevSetting& setting, auto&& field) {
  field("Tensor species", setting.species);
  fields(setting.terms, field);
  field("Tensor? first=None", setting.pairs.by_first.ids);
  field("Tensor? second=None", setting.pairs.by_second.ids);
  field("Tensor? first_offsets=None", setting.pairs.by_first.offsets);
  field("Tensor? first_order=None", setting.pairs.by_first.order);
  field("Tensor? second_offsets=None", setting.pairs.by_second.offsets);
  field("Tensor? second_order=None", setting.pairs.by_second.order);
  field("Tensor? status=None", setting.pairs.by_first.status, setting.pairs.by_second.status);
  field("bool half=False", setting.pairs.half);
}

/// Checks the constants, and gives a kernel's arrays with only those filled in.
Aev<void> constants_of(Call& call, const AevTerms& terms) {
  const auto constant = [&](const Named& values, int most) {
    const std::int64_t size = values.tensor.sym_numel().guard_int(__FILE__, __LINE__);
    TORCH_CHECK_VALUE(size >= 1 && size <= most, values.name, " must hold from 1 to ", most, " numbers; got ", size);
    return call.values(values, values.tensor.sym_sizes(), "");
  };
  TORCH_CHECK_VALUE(terms.n_species >= 1 && terms.n_species <= max_species, "n_species must be from 1 to ", max_species,
                    "; got ", terms.n_species);
  for (const double cutoff : {terms.radial_cutoff, terms.angular_cutoff}) expect_positive("a cutoff", cutoff);
  Aev<void> arrays{};
  arrays.radial_eta = constant({"radial_eta", terms.radial_eta}, 1);
  arrays.radial_shifts = constant({"radial_shifts", terms.radial_shifts}, max_species);
  arrays.angular_eta = constant({"angular_eta", terms.angular_eta}, 1);
  arrays.zeta = constant({"zeta", terms.zeta}, 1);
  arrays.angular_shifts = constant({"angular_shifts", terms.angular_shifts}, max_species);
  arrays.sections = constant({"sections", terms.sections}, max_species);
  const auto size_of = [](const Tensor& values) { return int(values.sym_numel().guard_int(__FILE__, __LINE__)); };
  arrays.form = {int(terms.n_species),
                 size_of(terms.radial_shifts),
                 size_of(terms.angular_shifts),
                 size_of(terms.sections),
                 terms.radial_cutoff,
                 terms.angular_cutoff,
                 terms.smooth ? CutoffFunction::smooth : CutoffFunction::cosine};
  expect_within_limit("the number of features", arrays.form.n_features(), max_items / 2);
  return arrays;
}

/// The results are the gradient of the geometry where `grad_features` is given, and otherwise the AEV and its status.
/// With a tangent, the first result is the change along it.
std::array<Tensor, 2> compute_aev(Derivative derivative, const Tensor& geometry, const Tensor& along,
                                  const Tensor& grad_features, AevSetting& setting) {
  const auto& [species, pairs] = std::tie(setting.species, setting.pairs);
  const bool has_pairs = pairs.by_first.ids.defined();
  Call call(has_pairs ? "vectors" : "positions", geometry);
  backend::AevCall work{derivative, call.precision(), constants_of(call, setting.terms), {}, setting.pairs.half, 0, {}};
  Shape rows(species.sym_sizes());
  if (rows.size() != 2)
    expect_dimensions({"species", species}, has_pairs ? 1 : 2,
                      has_pairs ? "(atoms,) or (molecules, atoms)" : "(molecules, atoms)");
  pairs.n_atoms = species.sym_numel();
  expect_within_limit("the number of atoms", pairs.n_atoms);
  work.molecule_size = known(rows.back());
  work.arrays.n_atoms = known(pairs.n_atoms);
  work.arrays.species = call.indices({"species", species}, rows, "");
  if (has_pairs) {
    TORCH_CHECK_VALUE(
        pairs.by_second.ids.defined() && pairs.by_first.offsets.defined() && pairs.by_first.status.defined(),
        "second, first_offsets and status must be given with first; got None");
    if (setting.pairs.half) expect_by_second(pairs, "The AEV of a half list");
    work.pairs = sized(call, pairs);
    if (rows.size() == 1) rows[0] = pairs.by_first.n();
    TORCH_CHECK_VALUE(rows.size() == 1 || holds(pairs.by_first.n().sym_eq(pairs.n_atoms)),
                      "species must have shape (atoms,) where there are ghosts; got ", species.sym_sizes());
  }
  const Shape vectors = has_pairs ? Shape{n_items_of(pairs.by_first), 3} : Shape{rows[0], rows[1], 3};
  rows.emplace_back(work.arrays.form.n_features());
  work.arrays.geometry = {call.values(call.leader, vectors, has_pairs ? "(pairs, 3)" : "(molecules, atoms, 3)"),
                          call.values({"tangent", along}, vectors, "of the geometry")};
  work.arrays.features.gradient = call.values({"by_features", grad_features}, rows, "of the AEV");
  (grad_features.defined() ? work.arrays.geometry.gradient : work.arrays.features.value) =
      call.result(grad_features.defined() ? vectors : rows);
  if (derivative == Derivative::none) work.arrays.status = call.result({}, at::kInt);
  work.workspace = call.workspace(&backend::AevTable::workspace, work);
  call.run(&backend::AevTable::run, work);
  return {call.results.front(), call.results.back()};
}

std::array<Tensor, 2> aev_kernel(const Tensor& geometry, AevSetting setting) {
  return compute_aev(Derivative::none, geometry, {}, {}, setting);
}

Tensor aev_gradient_kernel(const Tensor& geometry, const Tensor& grad_features, AevSetting setting) {
  return compute_aev(Derivative::first, geometry, {}, grad_features, setting)[0];
}

Tensor aev_tangent_kernel(const Tensor& geometry, const Tensor& along, const Tensor& grad_features,
                          AevSetting setting) {
  return compute_aev(Derivative::second, geometry, along, grad_features, setting)[0];
}

const Operator aev_op("aev(Tensor geometry, {}) -> (Tensor features, Tensor status)", aev_kernel);
const Operator aev_gradient_op("_aev_gradient(Tensor geometry, Tensor by_features, {}) -> Tensor", aev_gradient_kernel);
const Operator aev_tangent_op("_aev_tangent(Tensor geometry, Tensor tangent, Tensor? by_features, {}) -> Tensor",
                              aev_tangent_kernel);

Tensors aev_backward(const Backward& backward, const DerivativeCall& call, const AevSetting& setting) {
  return twice_differentiable(backward, call, [&](Derivative derivative, const Placed& given, Wanted wanted) {
    if (derivative == Derivative::first) return Placed{aev_gradient_op(given[input], given[output], setting)};
    Placed found;
    if (wanted[input]) found[input] = aev_tangent_op(given[input], given[tangent], given[output], setting);
    if (wanted[output]) found[output] = aev_tangent_op(given[input], given[tangent], {}, setting);
    return found;
  });
}

const Gradient aev_rule(aev_op, 1, Saves::all_inputs, [](auto& backward, auto&, auto& setting) {
  return aev_backward(backward, {"aev", Derivative::none, {input}, {output}}, setting);
});
const Gradient aev_gradient_rule(
    aev_gradient_op, 2, Saves::all_inputs, [](auto& backward, auto&, auto&, auto& setting) {
      return aev_backward(backward, {"aev", Derivative::first, {input, output}, {input}}, setting);
    });
const Gradient aev_tangent_rule(
    aev_tangent_op, 3, Saves::all_inputs, [](auto& backward, auto&, auto&, auto& grad_features, auto& setting) {
      const Place result = grad_features.defined() ? input : output;
      return aev_backward(backward, {"aev", Derivative::second, {input, tangent, output}, {result}}, setting);
    });

/// The kernel of screened_atoms. Written as several torch operators, it would take longer than the search itself.
std::array<Tensor, 2> screen_kernel(const Tensor& positions, const Tensor& species, std::int64_t n_species) {
  Call call("positions", positions);
  const c10::SymInt n_atoms = species.sym_numel();
  Shape shape(species.sym_sizes());
  shape.emplace_back(3);
  const Address screened = call.result({n_atoms, 3});
  call.run(&backend::AevTable::screen, call.precision(), known(n_atoms),
           call.indices({"species", species}, species.sym_sizes(), ""), n_species,
           call.values(call.leader, shape, "of species, and 3"), call.result({n_atoms}, at::kBool), screened);
  return call.result_array<2>();
}

const Operator screen_op(
    "_aev_screen(Tensor positions, Tensor species, int n_species) -> (Tensor positions, Tensor mask)", screen_kernel,
    {.no_gradient = true});

}  // namespace

std::array<Tensor, 2> aev_of(const Tensor& geometry, const Tensor& species, const AevTerms& terms, const Pairs& pairs) {
  return aev_op(geometry, {species, terms, pairs});
}

std::array<Tensor, 2> screened_atoms(const Tensor& positions, const Tensor& species, std::int64_t n_species) {
  return screen_op(positions, species, n_species);
}

}  // namespace kmlip::ops
