// Reads the safetensors file that `kmlip export` writes. Needs nlohmann/json, and no Kokkos.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <kmlip/potential/contents.hpp>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

namespace kmlip {
namespace detail {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "The numbers of a safetensors file are little-endian");

inline constexpr std::uint64_t most_header_bytes = 100000000;  // The limit of the safetensors format.

/// The CRC-32 of zlib and of ZIP archives.
inline std::uint32_t checksum_of(std::string_view bytes) {
  std::array<std::uint32_t, 256> remainders{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t rest = byte;
    for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ (rest % 2 * 0xedb88320U);
    remainders[byte] = rest;
  }
  std::uint32_t rest = ~0U;
  for (const char byte : bytes) rest = (rest >> 8) ^ remainders[std::uint8_t(rest ^ std::uint8_t(byte))];
  return ~rest;
}

template <class Number>
Number number_at(std::string_view bytes, std::size_t offset) {
  Number number;
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

/// Checks an entry of the header against the `data` that follows the header. `unclaimed` is the number of bytes that no
/// earlier entry has taken, so that arrays which overlap cannot ask for more memory than the file's size allows.
inline ModelArray array_in(std::string_view data, const nlohmann::json& entry, std::uint64_t& unclaimed) {
  const auto expect = [](bool holds) {
    if (!holds) throw std::out_of_range("an array does not fit the file");
  };
  const auto size_of = [&](const nlohmann::json& number) {
    expect(number.is_number_unsigned() && number.get<std::uint64_t>() <= data.size());
    return number.get<std::uint64_t>();
  };
  const std::uint64_t begin = size_of(entry.at("data_offsets").at(0));
  const std::uint64_t end = size_of(entry.at("data_offsets").at(1));
  const bool in_double = entry.at("dtype") == "F64";
  expect((in_double || entry.at("dtype") == "F32") && entry.at("shape").is_array());
  ModelArray array;
  std::uint64_t bytes = in_double ? 8 : 4;
  for (const auto& size : entry.at("shape")) {
    array.shape.push_back(std::int64_t(size_of(size)));
    expect(!__builtin_mul_overflow(bytes, size_of(size), &bytes));
  }
  expect(begin <= end && bytes == end - begin && bytes <= unclaimed);
  unclaimed -= bytes;
  array.values.reserve(bytes / (in_double ? 8 : 4));
  for (std::uint64_t at = begin; at < end; at += in_double ? 8 : 4)
    array.values.push_back(in_double ? number_at<double>(data, at) : number_at<float>(data, at));
  return array;
}

}  // namespace detail

/// Throws std::invalid_argument, with the file's name, if it is unreadable, foreign, damaged or of a later version.
inline ModelContents read_model_file(const std::filesystem::path& path) {
  const auto refusal = [&](const std::string& why) {
    return std::invalid_argument("kmlip: " + path.string() + " " + why);
  };
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  std::ifstream file;
  if (!error) file.open(path, std::ios::binary);
  if (!file.is_open()) throw refusal("cannot be read" + (error ? ": " + error.message() : ""));
  std::string bytes;
  const auto read_up_to = [&](std::uint64_t end) {
    const std::size_t begin = bytes.size();
    bytes.resize(end);
    if (!file.read(bytes.data() + begin, std::streamsize(end - begin))) throw refusal("cannot be read");
  };

  const std::string foreign = "is not a model from `kmlip export`, or it is damaged";
  if (size < 12) throw refusal(foreign);
  read_up_to(8);
  const auto header_bytes = detail::number_at<std::uint64_t>(bytes, 0);
  if (header_bytes > size - 12 || header_bytes > detail::most_header_bytes) throw refusal(foreign);
  read_up_to(8 + header_bytes);
  ModelContents contents;
  try {
    const auto header = nlohmann::json::parse(bytes.begin() + 8, bytes.end());
    header.at("__metadata__").get_to(contents.metadata);
    if (contents.metadata.at("format") != ModelContents::format) throw refusal(foreign);
    if (const std::string newest = std::to_string(ModelContents::version); contents.metadata.at("version") != newest) {
      throw refusal("has format " + contents.metadata.at("version") + ", and this kmlip reads up to format " + newest +
                    ". Upgrade kmlip.");
    }
    read_up_to(size);
    const std::string_view checked = std::string_view(bytes).substr(0, size - 4);
    if (detail::checksum_of(checked) != detail::number_at<std::uint32_t>(bytes, size - 4))
      throw refusal("is damaged: it does not match its checksum");
    const std::string_view data = checked.substr(8 + header_bytes);
    std::uint64_t unclaimed = data.size();
    for (const auto& entry : header.items()) {
      if (entry.key() == "__metadata__" || entry.key() == "checksum") continue;
      contents.arrays[entry.key()] = detail::array_in(data, entry.value(), unclaimed);
      if (entry.key().find(".weight") != std::string::npos && entry.value().at("dtype") == "F64")
        contents.has_float64_weights = true;
    }
  } catch (const nlohmann::json::exception&) {
    throw refusal(foreign);
  } catch (const std::out_of_range&) {
    throw refusal(foreign);
  }
  return contents;
}

}  // namespace kmlip
