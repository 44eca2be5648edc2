// Moves arguments and results between C++ values and torch's stack. An undefined tensor stands for None.
//
// Arguments that several operators share form a group: a struct with an overload of `fields` that lists each member
// with its part of the schema. The schema, the unpacking, the calls and what autograd saves all follow from that list.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <array>
#include <string>
#include <tuple>
#include <vector>

namespace kmlip::ops {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using Stack = std::vector<c10::IValue>;

/// Collects the part of a schema that a group stands for.
struct SchemaOfFields {
  std::string text;
  void operator()(const char* declaration, auto&... /*members*/) {
    text.append(text.empty() ? "" : ", ").append(declaration);
  }
};

/// An array of tensors stands for several results, which the schema lists itself.
template <std::size_t Size>
void fields(std::array<Tensor, Size>& results, auto&& field) {
  for (Tensor& result : results) field("", result);
}

template <class Value>
concept Group = requires(Value& value, SchemaOfFields& field) { fields(value, field); };

/// Converts the tensors of a group to another device or dtype.
struct MoveTo {
  at::TensorOptions options;

  template <class Member>
  void operator()(const char* /*declaration*/, Member& member, auto&... same) const {
    if constexpr (std::is_same_v<Member, Tensor>) {
      if (member.defined()) member = member.to(member.options().merge_in(options));
      ((same = member), ...);
    }
  }
};

template <class Value>
void push(Stack& stack, const Value& value) {
  if constexpr (Group<Value>) {
    fields(const_cast<Value&>(value),
           [&](const char* /*declaration*/, auto& member, auto&... /*same*/) { push(stack, member); });
  } else if constexpr (std::is_same_v<Value, Tensor>) {
    value.defined() ? stack.emplace_back(value) : stack.emplace_back();
  } else {
    stack.emplace_back(value);
  }
}

/// Moves a value out of the stack, and advances `next` past it. Where a field names several members, all get the value.
template <class Value>
Value take(c10::IValue*& next) {
  if constexpr (Group<Value>) {
    Value value{};
    fields(value, [&]<class Member>(const char* /*declaration*/, Member& member, auto&... same) {
      member = take<Member>(next);
      ((same = member), ...);
    });
    return value;
  } else if constexpr (std::is_same_v<Value, Tensor>) {
    c10::IValue& item = *next++;
    return item.isNone() ? Tensor() : std::move(item).toTensor();
  } else if constexpr (std::is_same_v<Value, std::vector<c10::SymInt>>) {
    return next++->toSymIntVector();
  } else if constexpr (std::is_same_v<Value, std::vector<bool>>) {
    return next++->toBoolList().vec();
  } else {
    return std::move(*next++).to<Value>();
  }
}

/// Takes the values of a function's parameters, in order.
template <class... Parameters>
auto take_all([[maybe_unused]] c10::IValue* next) {
  return std::tuple<std::decay_t<Parameters>...>{take<std::decay_t<Parameters>>(next)...};
}

/// Replaces the next "{}" of a schema by the fields of `Value`, if that is a group.
template <class Value>
void expand_group(std::string& schema) {
  if constexpr (Group<Value>) {
    Value value{};
    SchemaOfFields field;
    fields(value, field);
    if (!field.text.empty()) schema.replace(schema.find("{}"), 2, field.text);
  }
}

}  // namespace kmlip::ops
