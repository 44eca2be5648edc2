// The AEV and its two derivatives. Each operator takes padded molecules, or with `first` the vectors of a list.
#include <array>
#include <cmath>
#include <kmlip/backend/aev.hpp>
#include <tuple>

#include "dispatch/loader.hpp"
#include "dispatch/operator.hpp"

// What all three operators end with.
#define KMLIP_AEV_SCHEMA                                                                                              \
  "Tensor species, Tensor radial_eta, Tensor radial_shifts, Tensor angular_eta, Tensor zeta, Tensor angular_shifts, " \
  "Tensor sections, int n_species, float radial_cutoff, float angular_cutoff, bool smooth, Tensor? first=None, "      \
  "Tensor? second=None, Tensor? first_offsets=None, Tensor? first_order=None, Tensor? second_offsets=None, "          \
  "Tensor? second_order=None, Tensor? status=None, bool half=False"
#define KMLIP_AEV_PARAMETERS                                                                                  \
  const Tensor &species, const Tensor &radial_eta, const Tensor &radial_shifts, const Tensor &angular_eta,    \
      const Tensor &zeta, const Tensor &angular_shifts, const Tensor &sections, std::int64_t n_species,       \
      double radial_cutoff, double angular_cutoff, bool smooth, const OptionalTensor &first,                  \
      const OptionalTensor &second, const OptionalTensor &first_offsets, const OptionalTensor &first_order,   \
      const OptionalTensor &second_offsets, const OptionalTensor &second_order, const OptionalTensor &status, \
      bool half
#define KMLIP_AEV_FROM_PARAMETERS                                                                                  \
  Setting {                                                                                                        \
    species, {radial_eta, radial_shifts, angular_eta, zeta, angular_shifts, sections}, n_species, radial_cutoff,   \
        angular_cutoff, smooth, {first, second, first_offsets, first_order, second_offsets, second_order, status}, \
        half                                                                                                       \
  }

namespace kmlip::ops {
namespace {

using at::Tensor;
using Two = std::tuple<Tensor, Tensor>;

constexpr std::array constant_names{"radial_eta", "radial_shifts", "angular_eta", "zeta", "angular_shifts", "sections"};

struct Setting {
  Tensor species;
  std::array<Tensor, constant_names.size()> constants;
  std::int64_t n_species;
  double radial_cutoff, angular_cutoff;
  bool smooth;
  std::array<OptionalTensor, 7> pairs;
  bool half;

  template <class Handle, class... Leading>
  auto call(const Handle& handle, const Leading&... leading) const {
    return handle.call(leading..., species, constants[0], constants[1], constants[2], constants[3], constants[4],
                       constants[5], n_species, radial_cutoff, angular_cutoff, smooth, pairs[0], pairs[1], pairs[2],
                       pairs[3], pairs[4], pairs[5], pairs[6], half);
  }

  void save(AutogradContext* context, variable_list tensors) const {
    tensors.push_back(species);
    tensors.insert(tensors.end(), constants.begin(), constants.end());
    for (const OptionalTensor& tensor : pairs) tensors.push_back(tensor_of(tensor));
    context->save_for_backward(std::move(tensors));
    context->saved_data["numbers"] = std::make_tuple(n_species, radial_cutoff, angular_cutoff, smooth, half);
    context->set_materialize_grads(false);
  }

  static Setting saved(AutogradContext* context, at::TensorList tensors) {
    const auto number = context->saved_data["numbers"].toTupleRef().elements().vec();
    Setting setting{tensors[0],         {}, number[0].toInt(), number[1].toDouble(), number[2].toDouble(),
                    number[3].toBool(), {}, number[4].toBool()};
    const auto* next = tensors.begin() + 1;
    for (Tensor& constant : setting.constants) constant = *next++;
    for (OptionalTensor& part : setting.pairs) part = optional_of(*next++);
    return setting;
  }
};

AevForm form_of(const Setting& setting, const Named& leader) {
  std::array<int, constant_names.size()> sizes{};
  for (std::size_t k = 0; k < sizes.size(); ++k) {
    const Named constant{constant_names[k], setting.constants[k]};
    expect_same_dtype(constant, leader);
    const std::int64_t size = constant.tensor.sym_numel().guard_int(__FILE__, __LINE__);
    const int most = k == 1 || k > 3 ? max_species : 1;
    TORCH_CHECK_VALUE(size >= 1 && size <= most, constant.name, " must hold from 1 to ", most, " numbers; got ", size);
    sizes[k] = int(size);
  }
  TORCH_CHECK_VALUE(setting.n_species >= 1 && setting.n_species <= max_species, "n_species must be from 1 to ",
                    max_species, "; got ", setting.n_species);
  for (const double cutoff : {setting.radial_cutoff, setting.angular_cutoff})
    TORCH_CHECK_VALUE(cutoff > 0 && std::isfinite(cutoff), "a cutoff must be positive and finite; got ", cutoff);
  const AevForm form{int(setting.n_species),
                     sizes[1],
                     sizes[4],
                     sizes[5],
                     setting.radial_cutoff,
                     setting.angular_cutoff,
                     setting.smooth ? CutoffFunction::smooth : CutoffFunction::cosine};
  expect_within_limit("the number of features", form.n_features(), max_items / 2);
  return form;
}

/// Checked arguments. Their tensors may be fake until `run` is called.
class Problem {
 public:
  Problem(const Tensor& geometry, const Setting& setting)
      : setting_(setting),
        geometry_{setting.pairs[0] ? "vectors" : "positions", geometry},
        precision_(precision_of(geometry_)),
        form_(form_of(setting, geometry_)) {
    const Named species{"species", setting.species};
    expect_integers(species);
    expect_same_device(species, geometry_);
    expect_within_limit("the number of atoms", setting.species.sym_numel());
    if (!setting.pairs[0]) {
      expect_dimensions(species, 2, "(molecules, atoms)");
      shape_ = {setting.species.sym_size(0), setting.species.sym_size(1), form_.n_features()};
      expect_shape(geometry_, {shape_[0], shape_[1], 3}, "(molecules, atoms, 3)");
      return;
    }
    if (setting.species.dim() != 2) expect_dimensions(species, 1, "(atoms,) or (molecules, atoms)");
    const auto part = [&](int k) { return tensor_of(setting.pairs[k]); };
    TORCH_CHECK_VALUE(setting.pairs[1] && setting.pairs[2] && setting.pairs[6],
                      "second, first_offsets and status must be given with first; got None");
    pairs_ = checked(Pairs{{part(0), part(2), part(3), part(6)},
                           {part(1), part(4), part(5), part(6)},
                           species.tensor.sym_numel(),
                           {},
                           {}},
                     geometry_);
    if (setting.half) expect_by_second(*pairs_, "The AEV of a half list");
    expect_shape(geometry_, {n_items_of(pairs_->by_first), 3}, "(pairs, 3)");
    shape_ = {n_segments_of(pairs_->by_first), form_.n_features()};
    if (setting.species.dim() == 1) return;
    TORCH_CHECK_VALUE(holds(shape_[0].sym_eq(pairs_->n_atoms)),
                      "species must have shape (atoms,) where there are ghosts; got ", setting.species.sym_sizes());
    shape_ = {setting.species.sym_size(0), setting.species.sym_size(1), form_.n_features()};
  }

  Tensor new_features() const { return allocate(shape_, geometry_.tensor); }
  Tensor new_gradient() const { return allocate(geometry_.tensor.sym_sizes(), geometry_.tensor); }

  struct Arrays {
    Tensor by_features, tangent, features, gradient, status;
  };

  void run(Derivative derivative, const Arrays& arrays) const {
    if (arrays.by_features.defined()) {
      expect_same_dtype({"by_features", arrays.by_features}, geometry_);
      expect_shape({"by_features", arrays.by_features}, shape_, "of the AEV");
    }
    if (arrays.tangent.defined()) {
      expect_same_dtype({"tangent", arrays.tangent}, geometry_);
      expect_shape({"tangent", arrays.tangent}, geometry_.tensor.sym_sizes(), "of the geometry");
    }
    if (geometry_.tensor.is_meta()) return;

    const Target target(geometry_.tensor.device());
    variable_list dense;  // Keeps any copies until the work is enqueued.
    const auto input = [&](const Tensor& tensor) { return data_of(dense.emplace_back(contiguous(tensor))); };
    const auto& constants = setting_.constants;
    const Tensor& species = setting_.species;
    backend::AevCall call{derivative,
                          precision_,
                          {form_,
                           input(constants[0]),
                           input(constants[1]),
                           input(constants[2]),
                           input(constants[3]),
                           input(constants[4]),
                           input(constants[5]),
                           static_cast<const std::int64_t*>(input(as_indices(species))),
                           species.numel(),
                           {input(geometry_.tensor), input(arrays.tangent), data_of(arrays.gradient)},
                           {data_of(arrays.features), input(arrays.by_features)},
                           data_of<std::int32_t>(arrays.status)},
                          pairs_ ? std::optional(data_of(*pairs_)) : std::nullopt,
                          setting_.half,
                          species.size(-1),
                          {}};
    const auto& table = target.table<backend::AevTable>();
    const Workspace workspace(table.workspace(call), geometry_.tensor);
    call.workspace = workspace.bytes();
    table.run(target.launch(), call);
  }

 private:
  const Setting& setting_;
  Named geometry_;
  backend::Precision precision_;
  AevForm form_;
  std::optional<Pairs> pairs_;
  c10::SymDimVector shape_;
};

Two values_kernel(const Tensor& geometry, KMLIP_AEV_PARAMETERS) {
  const Setting setting = KMLIP_AEV_FROM_PARAMETERS;
  const Problem problem(geometry, setting);
  const Problem::Arrays arrays{{}, {}, problem.new_features(), {}, allocate({}, geometry, at::kInt)};
  problem.run(Derivative::none, arrays);
  return {arrays.features, arrays.status};
}

Tensor gradient_kernel(const Tensor& geometry, const Tensor& by_features, KMLIP_AEV_PARAMETERS) {
  const Setting setting = KMLIP_AEV_FROM_PARAMETERS;
  const Problem problem(geometry, setting);
  const Problem::Arrays arrays{by_features, {}, {}, problem.new_gradient(), {}};
  problem.run(Derivative::first, arrays);
  return arrays.gradient;
}

// The change along a tangent of the gradient for `by_features`, or without those of the AEV itself.
Tensor tangent_kernel(const Tensor& geometry, const Tensor& tangent, const OptionalTensor& by_features,
                      KMLIP_AEV_PARAMETERS) {
  const Setting setting = KMLIP_AEV_FROM_PARAMETERS;
  const Problem problem(geometry, setting);
  Problem::Arrays arrays{tensor_of(by_features), tangent, {}, {}, {}};
  Tensor result = by_features ? arrays.gradient = problem.new_gradient() : arrays.features = problem.new_features();
  problem.run(Derivative::second, arrays);
  return result;
}

// The positions and mask of a search, flat. As several torch operators this would take longer than the search.
Two screen_kernel(const Tensor& positions, const Tensor& species, std::int64_t n_species) {
  const Named leader{"positions", positions};
  const backend::Precision precision = precision_of(leader);
  expect_same_device({"species", species}, leader);
  expect_integers({"species", species});
  c10::SymDimVector shape(species.sym_sizes());
  shape.emplace_back(3);
  expect_shape(leader, shape, "of species, and 3");
  Tensor screened = allocate({species.sym_numel(), 3}, positions);
  Tensor is_real = allocate({species.sym_numel()}, positions, at::kBool);
  if (!positions.is_meta()) {
    const Target target(positions.device());
    const std::array dense{as_indices(species), positions.contiguous()};
    target.table<backend::AevTable>().screen(target.launch(), precision, species.numel(),
                                             data_of<std::int64_t>(dense[0]), n_species, data_of(dense[1]),
                                             data_of<bool>(is_real), data_of(screened));
  }
  return {screened, is_real};
}

Two call_values(const Tensor& geometry, const Setting& setting) {
  static const auto handle = find_operator<decltype(values_kernel)>("aev");
  return setting.call(handle, geometry);
}

Tensor call_gradient(const Tensor& geometry, const Tensor& by_features, const Setting& setting) {
  static const auto handle = find_operator<decltype(gradient_kernel)>("_aev_gradient");
  return setting.call(handle, geometry, by_features);
}

Tensor call_tangent(const Tensor& geometry, const Tensor& tangent, const OptionalTensor& by_features,
                    const Setting& setting) {
  static const auto handle = find_operator<decltype(tangent_kernel)>("_aev_tangent");
  return setting.call(handle, geometry, tangent, by_features);
}

struct AevValues : torch::autograd::Function<AevValues> {
  static variable_list forward(AutogradContext* context, const Tensor& geometry, const Setting& setting) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    auto [features, status] = call_values(geometry, setting);
    setting.save(context, {geometry});
    return {features, status};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    if (!gradients[0].defined()) return variable_list(2);
    const variable_list saved = context->get_saved_variables();
    return {call_gradient(saved[0], gradients[0], Setting::saved(context, at::TensorList(saved).slice(1))), {}};
  }
};

struct AevGradient : torch::autograd::Function<AevGradient> {
  static Tensor forward(AutogradContext* context, const Tensor& geometry, const Tensor& by_features,
                        const Setting& setting) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    setting.save(context, {geometry, by_features});
    return call_gradient(geometry, by_features, setting);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    variable_list results(3);
    if (!gradients[0].defined()) return results;
    const variable_list saved = context->get_saved_variables();
    const Setting setting = Setting::saved(context, at::TensorList(saved).slice(2));
    if (context->needs_input_grad(0)) results[0] = call_tangent(saved[0], gradients[0], saved[1], setting);
    if (context->needs_input_grad(1)) results[1] = call_tangent(saved[0], gradients[0], std::nullopt, setting);
    return results;
  }
};

/// Linear in the tangent, so its derivative for that is no higher one. A Hessian-vector product may ask for it.
struct AevTangent : torch::autograd::Function<AevTangent> {
  static Tensor forward(AutogradContext* context, const Tensor& geometry, const Tensor& tangent,
                        const OptionalTensor& by_features, const Setting& setting) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    setting.save(context, {geometry, tensor_of(by_features)});
    return call_tangent(geometry, tangent, by_features, setting);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    variable_list results(4);
    if (!gradients[0].defined()) return results;
    const variable_list saved = context->get_saved_variables();
    refuse_third_derivative(context->needs_input_grad(0) || (saved[1].defined() && context->needs_input_grad(2)),
                            "aev");
    const Setting setting = Setting::saved(context, at::TensorList(saved).slice(2));
    results[1] = saved[1].defined() ? call_tangent(saved[0], gradients[0], saved[1], setting)
                                    : call_gradient(saved[0], gradients[0], setting);
    return results;
  }
};

Setting without_derivatives(Setting setting) {
  TORCH_CHECK(std::ranges::none_of(setting.constants, is_differentiated),
              "kmlip::aev has no derivative for its constants; got one that requires a gradient");
  return setting;
}

Two values_autograd(const Tensor& geometry, KMLIP_AEV_PARAMETERS) {
  const variable_list results = AevValues::apply(geometry, without_derivatives(KMLIP_AEV_FROM_PARAMETERS));
  return {results[0], results[1]};
}

Tensor gradient_autograd(const Tensor& geometry, const Tensor& by_features, KMLIP_AEV_PARAMETERS) {
  const Setting setting = without_derivatives(KMLIP_AEV_FROM_PARAMETERS);
  if (is_differentiated(geometry) || is_differentiated(by_features))
    return AevGradient::apply(geometry, by_features, setting);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_gradient(geometry, by_features, setting);
}

Tensor tangent_autograd(const Tensor& geometry, const Tensor& tangent, const OptionalTensor& by_features,
                        KMLIP_AEV_PARAMETERS) {
  return AevTangent::apply(geometry, tangent, by_features, without_derivatives(KMLIP_AEV_FROM_PARAMETERS));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(kmlip, library) {
  const auto define = [&](const char* schema) { library.def(schema, {at::Tag::pt2_compliant_tag}); };
  define("aev(Tensor geometry, " KMLIP_AEV_SCHEMA ") -> (Tensor features, Tensor status)");
  define("_aev_gradient(Tensor geometry, Tensor by_features, " KMLIP_AEV_SCHEMA ") -> Tensor");
  define("_aev_tangent(Tensor geometry, Tensor tangent, Tensor? by_features, " KMLIP_AEV_SCHEMA ") -> Tensor");
  define("_aev_screen(Tensor positions, Tensor species, int n_species) -> (Tensor positions, Tensor mask)");
  register_kernel(library, "_aev_screen", TORCH_FN(screen_kernel));
  register_autocast(library, "_aev_screen");
  library.impl("_aev_screen", torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
  register_differentiable(library, "aev", TORCH_FN(values_kernel), TORCH_FN(values_autograd));
  register_differentiable(library, "_aev_gradient", TORCH_FN(gradient_kernel), TORCH_FN(gradient_autograd));
  register_differentiable(library, "_aev_tangent", TORCH_FN(tangent_kernel), TORCH_FN(tangent_autograd));
}

}  // namespace kmlip::ops
