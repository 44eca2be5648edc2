// Checks the derivatives of a kernel against its own finite differences.
#pragma once

#include <functional>
#include <kmlip/derivatives.hpp>
#include <numeric>

#include "support.hpp"

namespace kmlip::testing {

using Values = std::vector<double>;
using Lists = std::vector<Values>;

/// The arrays of one call. For a derivative, `known` holds the values of the first output.
struct Call {
  std::vector<Input<double>> inputs;
  std::vector<Output<double>> outputs;
  const double* known;
  Derivative derivative;
};

/// A kernel, with fixed weights for its outputs and fixed tangents for its inputs.
class Function {
 public:
  struct Results {
    Lists outputs, gradients;
  };

  Function(Lists inputs, const std::vector<int>& output_sizes, std::function<void(const Call&)> kernel)
      : inputs_(std::move(inputs)), kernel_(std::move(kernel)) {
    std::mt19937 random(9);
    for (const auto& input : inputs_) tangents_.push_back(random_values<double>(random, std::int64_t(input.size())));
    for (const int size : output_sizes) weights_.push_back(random_values<double>(random, size));
  }

  const Lists& tangents() const { return tangents_; }

  Results at(double distance, Derivative derivative) const {
    std::vector<Array<double*>> owned;
    const auto own = [&](const Array<double*>& array) { return owned.emplace_back(array).data(); };
    const auto result = [&](const Values& like, bool wanted) {
      return wanted ? own(poisoned<double>(std::int64_t(like.size()))) : nullptr;
    };
    Call call{{}, {}, nullptr, derivative};
    if (derivative != Derivative::none) call.known = own(upload(at(distance, Derivative::none).outputs[0]));
    for (std::size_t k = 0; k < inputs_.size(); ++k) {
      Values moved = inputs_[k];
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += distance * tangents_[k][i];
      call.inputs.push_back(
          {own(upload(moved)), own(upload(tangents_[k])), result(moved, derivative != Derivative::none)});
    }
    for (const auto& weights : weights_)
      call.outputs.push_back({result(weights, derivative != Derivative::first), own(upload(weights))});
    kernel_(call);

    const auto read = [](const double* data, const Values& like) {
      return download(View<Space, const double*>(data, data != nullptr ? like.size() : 0));
    };
    Results results;
    for (std::size_t k = 0; k < weights_.size(); ++k)
      results.outputs.push_back(read(call.outputs[k].value, weights_[k]));
    for (std::size_t k = 0; k < inputs_.size(); ++k)
      results.gradients.push_back(read(call.inputs[k].gradient, inputs_[k]));
    return results;
  }

  /// Checks only the first derivative, for a kernel that has no second one.
  void check_gradients() const {
    const auto total = [&](double moved) { return dot(at(moved, Derivative::none).outputs, weights_); };
    const double slope = (total(step) - total(-step)) / (2 * step);
    CHECK(mismatches({dot(at(0, Derivative::first).gradients, tangents_)}, {slope}, 1e-6) == 0);
  }

  void check_derivatives() const {
    const Results second = at(0, Derivative::second);
    const auto check_slopes = [&](const Lists& ahead, const Lists& behind, Lists slopes) {
      for (std::size_t k = 0; k < slopes.size(); ++k) {
        Values differences = ahead[k];
        for (std::size_t i = 0; i < differences.size(); ++i) differences[i] = (ahead[k][i] - behind[k][i]) / (2 * step);
        CHECK(mismatches(slopes[k], differences, 1e-6) == 0);
      }
    };
    check_slopes(at(step, Derivative::none).outputs, at(-step, Derivative::none).outputs, second.outputs);
    check_slopes(at(step, Derivative::first).gradients, at(-step, Derivative::first).gradients, second.gradients);
    CHECK(mismatches({dot(at(0, Derivative::first).gradients, tangents_)}, {dot(second.outputs, weights_)}) == 0);
  }

  static int mismatches(const Values& actual, const Values& expected, double tolerance = 1e-11) {
    REQUIRE(actual.size() == expected.size());
    int count = 0;
    for (std::size_t k = 0; k < actual.size(); ++k)
      count += std::abs(actual[k] - expected[k]) <= tolerance * (1 + std::abs(expected[k])) ? 0 : 1;
    return count;
  }

 private:
  static constexpr double step = 1e-6;

  static double dot(const Lists& left, const Lists& right) {
    double sum = 0;
    for (std::size_t k = 0; k < left.size(); ++k)
      sum = std::inner_product(left[k].begin(), left[k].end(), right[k].begin(), sum);
    return sum;
  }

  Lists inputs_, tangents_, weights_;
  std::function<void(const Call&)> kernel_;
};

}  // namespace kmlip::testing
