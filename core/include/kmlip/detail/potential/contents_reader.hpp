// Checked access to the contents of a model file. Needs no Kokkos.
#pragma once

#include <charconv>
#include <cmath>
#include <cstdint>
#include <kmlip/potential/contents.hpp>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace kmlip::detail {

/// Each function throws std::invalid_argument for an entry that is missing or malformed. The reader notes what has been
/// read, so that a model with a part that the evaluator does not know is refused, and not run without it.
class ContentsReader {
 public:
  using Shape = std::vector<std::int64_t>;
  static constexpr std::int64_t any_size = -1;
  /// The longest axis of an array. With it no product of two sizes overflows.
  static constexpr std::int64_t most_per_axis = 1 << 24;

  /// `largest` is the largest number of the precision that the model will run in.
  ContentsReader(const ModelContents& contents, std::string name, double largest)
      : contents_(contents), name_(std::move(name)), largest_(largest) {}

  const ModelContents& contents() const { return contents_; }

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::invalid_argument("kmlip: " + name_ + " cannot be evaluated: " + why);
  }

  const std::string& text(const std::string& key) { return entry(contents_.metadata, key, read_texts_); }

  /// The index of the entry's text among `names`.
  int choice(const std::string& key, const std::vector<std::string>& names) {
    std::string listed;
    for (std::size_t k = 0; k < names.size(); ++k) {
      if (text(key) == names[k]) return int(k);
      listed += (k > 0 ? ", " : "") + names[k];
    }
    refuse(key + " must be one of " + listed + "; got " + text(key));
  }

  /// Integers with commas between them.
  std::vector<std::int64_t> integers(const std::string& key, std::int64_t least, std::int64_t most) {
    std::vector<std::int64_t> all;
    const std::string_view whole = text(key);
    for (std::size_t begin = 0, end = 0; end != whole.npos; begin = end + 1) {
      end = whole.find(',', begin);
      if (!parse(whole.substr(begin, end - begin), all.emplace_back()) || all.back() < least || all.back() > most)
        refuse(key + " must be from " + std::to_string(least) + " to " + std::to_string(most) + "; got " + text(key));
    }
    return all;
  }

  int integer(const std::string& key, int least, int most) {
    const std::vector<std::int64_t> all = integers(key, least, most);
    if (all.size() != 1) refuse(key + " must be one number; got " + text(key));
    return int(all[0]);
  }

  /// The lower bound keeps the number and its inverse normal in float32.
  double positive(const std::string& key) {
    double number = 0;
    if (!parse(text(key), number) || !(number >= 1e-37 && number <= 1e37))
      refuse(key + " must be from 1e-37 to 1e37; got " + text(key));
    return number;
  }

  bool has_array(const std::string& name) const { return contents_.arrays.count(name) > 0; }

  const ModelArray& array(const std::string& name, const Shape& shape) {
    const ModelArray& found = entry(contents_.arrays, name, read_arrays_);
    bool fits = found.shape.size() == shape.size();
    auto rest = std::int64_t(found.values.size());
    for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const std::int64_t size = found.shape[axis];
      fits = size >= 1 && size <= most_per_axis && (shape[axis] == any_size || size == shape[axis]) && rest % size == 0;
      rest /= fits ? size : 1;
    }
    if (!fits || rest != 1) refuse(name + " must have shape " + text_of(shape) + "; got " + text_of(found.shape));
    for (const double value : found.values) {
      if (!(std::abs(value) <= largest_)) refuse("the weights are not finite, as in " + name);
    }
    return found;
  }

  void expect_all_read() const {
    const auto expect = [&](const auto& entries, const std::set<std::string>& read) {
      for (const auto& one : entries) {
        if (read.count(one.first) == 0) refuse("the evaluator does not know its part " + one.first);
      }
    };
    expect(contents_.metadata, read_texts_);
    expect(contents_.arrays, read_arrays_);
  }

 private:
  template <class Entries>
  const typename Entries::mapped_type& entry(const Entries& entries, const std::string& key,
                                             std::set<std::string>& read) const {
    const auto found = entries.find(key);
    if (found == entries.end()) refuse("it lacks " + key);
    read.insert(key);
    return found->second;
  }

  /// Unlike strtod, this does not depend on the program's locale.
  template <class Number>
  static bool parse(std::string_view text, Number& number) {
    const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
    return result.ec == std::errc() && result.ptr == text.data() + text.size();
  }

  static std::string text_of(const Shape& shape) {
    std::string text;
    for (const std::int64_t size : shape)
      text += (text.empty() ? "" : ", ") + (size == any_size ? std::string("any") : std::to_string(size));
    return "(" + text + ")";
  }

  const ModelContents& contents_;
  std::string name_;
  double largest_;
  std::set<std::string> read_texts_, read_arrays_;
};

}  // namespace kmlip::detail
