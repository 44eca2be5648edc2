#include "interaction/dense.hpp"

#include <ATen/Context.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/softplus_backward.h>
#include <torch/csrc/autograd/custom_function.h>

#include <kmlip/backend/potential.hpp>

#include "dispatch/autograd.hpp"
#include "dispatch/call.hpp"

namespace kmlip::ops {
namespace {

/// Whether no tracer, transform, mode or autocast would see an operation on this tensor.
bool is_plain(const Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet usual({CPU, CUDA, AutogradCPU, AutogradCUDA, ADInplaceOrView, BackendSelect});
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return usual.isSupersetOf((tensor.key_set() | local.included_) - local.excluded_) && !tensor._fw_grad(0).defined();
}

const backend::PotentialTable& kernels_for(const Tensor& input) {
  return backend::table_for<backend::PotentialTable>(input.is_cuda());
}

/// A program that allows TF32 or bfloat16 has asked for torch's faster and coarser products.
bool allows_coarse_products(bool on_gpu) {
  const auto precision = at::globalContext().float32Precision(
      on_gpu ? at::Float32Backend::CUDA : at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
  return precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16;
}

/// Whether the kernel is faster. It needs enough results to fill a GPU, or on a CPU enough rows to repay packing the
/// weights.
bool is_faster(const Tensor& input, std::int64_t n_columns) {
  constexpr std::int64_t least_results = 1 << 20, least_rows = 64, least_depth = 64;
  const std::int64_t n_rows = input.size(0), depth = input.size(1);
  return (input.is_cuda() ? n_rows * n_columns >= least_results : n_rows >= least_rows && n_columns > 0) &&
         depth >= least_depth && n_columns % kmlip::detail::panel_width == 0 &&
         std::max({n_rows, depth, n_columns}) <= max_items / 2 && kernels_for(input).dense_layer != nullptr &&
         !allows_coarse_products(input.is_cuda());
}

/// Operands that do not fit each other are left to torch, which broadcasts them or names the fault.
bool takes_kernel(const Tensor& input, const Tensor& weights, const AfterProduct& after) {
  if (!is_plain(input) || !is_plain(weights) || input.dim() != 2 || weights.dim() != 2) return false;
  const auto fits = [&](const Tensor& part, at::IntArrayRef shape) {
    return !part.defined() ||
           (is_plain(part) && part.dtype() == at::kFloat && part.device() == input.device() && part.sizes() == shape);
  };
  const std::array shape{input.size(0), weights.size(1)};
  return is_faster(input, shape[1]) && fits(input, input.sizes()) && fits(weights, {input.size(1), shape[1]}) &&
         fits(after.bias, shape[1]) && fits(after.addend, shape) && fits(after.slopes_at, shape);
}

Tensors dense_kernel(const Tensor& input, const Tensor& weights, const AfterProduct& after, bool activates) {
  Call call("input", input);
  call.aligns = true;
  const Shape shape{input.sym_size(0), weights.sym_size(1)};
  kmlip::detail::DenseLayer<float> layer{call.values(call.leader, {shape[0], weights.sym_size(0)}, "(rows, in)"),
                                         address(weights),
                                         call.values({"bias", after.bias}, shape[1], "(out,)"),
                                         call.values({"addend", after.addend}, shape, "(rows, out)"),
                                         call.values({"slopes_at", after.slopes_at}, shape, "(rows, out)"),
                                         call.result(shape),
                                         activates ? call.result(shape) : Address{},
                                         nullptr,
                                         input.size(0),
                                         weights.size(0),
                                         weights.size(1),
                                         weights.stride(0),
                                         weights.stride(1)};
  const Tensor packed = call.allocate({layer.n_packed()});
  layer.packed = address(packed);
  call.run(&backend::PotentialTable::dense_layer, layer);
  return std::move(call.results);
}

/// Its rule needs no operator of its own, because no tracer ever meets it.
struct Product : torch::autograd::Function<Product> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& input, const Tensor& weights) {
    context->save_for_backward({input, weights});
    return dense_kernel(input, weights, {}, false)[0];
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    // The weights' gradient gets their layout, so that autograd need not copy it.
    const auto for_weights = [&] {
      return saved[1].is_contiguous() ? transposed_product(saved[0], gradients[0])
                                      : transposed_product(gradients[0], saved[0]).t();
    };
    return {context->needs_input_grad(0) ? dense(gradients[0], saved[1].t()) : Tensor(),
            context->needs_input_grad(1) ? for_weights() : Tensor()};
  }
};

}  // namespace

Tensor times_slope(const Tensor& factor, const Tensor& hidden) { return at::softplus_backward(factor, hidden, 1, 20); }

Tensor dense(const Tensor& input, const Tensor& weights, const AfterProduct& after) {
  const bool is_ours = takes_kernel(input, weights, after);
  const auto& [bias, addend, slopes_at] = after;
  if (is_ours && std::ranges::none_of(std::array{input, weights, bias, addend, slopes_at}, is_differentiated))
    return dense_kernel(input, weights, after, false)[0];
  const auto sum = [&] {
    if (!after.addend.defined() && !after.bias.defined())
      return is_ours ? Product::apply(input, weights) : input.mm(weights);
    if (after.addend.defined() && after.bias.defined()) return after.addend.add(after.bias).addmm_(input, weights);
    return at::addmm(after.bias.defined() ? after.bias : after.addend, input, weights);
  };
  return slopes_at.defined() ? times_slope(sum(), slopes_at) : sum();
}

Tensor transposed_product(const Tensor& left, const Tensor& right) {
  const auto fits = [&](const Tensor& factor) {
    return factor.is_cpu() && is_plain(factor) && !is_differentiated(factor) && factor.dtype() == at::kFloat &&
           factor.dim() == 2 && factor.size(0) == left.size(0) && is_faster(factor, factor.size(1));
  };
  if (!fits(left) || !fits(right) || kernels_for(left).transposed_product == nullptr) return left.t().mm(right);
  Call call("left", left);
  kmlip::detail::TransposedProduct<float> arrays{call.values(call.leader, left.sym_sizes(), "(rows, columns)"),
                                                 call.values({"right", right}, right.sym_sizes(), "(rows, columns)"),
                                                 nullptr,
                                                 left.size(0),
                                                 left.size(1),
                                                 right.size(1)};
  arrays.parts = call.result({arrays.n_parts(), arrays.n_left, arrays.n_right});
  call.run(&backend::PotentialTable::transposed_product, arrays);
  return arrays.n_parts() == 1 ? call.results[0][0] : call.results[0].sum(0);
}

std::pair<Tensor, Tensor> activated_dense(const Tensor& input, const Tensor& weights, const Tensor& bias) {
  if (takes_kernel(input, weights, {bias}) && !at::GradMode::is_enabled()) {
    const Tensors results = dense_kernel(input, weights, {bias}, true);
    return {results[0], results[1]};
  }
  const Tensor hidden = at::addmm(bias, input, weights);
  return {hidden, at::softplus(hidden)};
}

}  // namespace kmlip::ops
