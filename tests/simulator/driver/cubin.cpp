#include "driver/cubin.h"

#include <elf.h>

#include <cstring>

#include "device/violation.h"

namespace simulator {
namespace {

// A record of .nv.info has a byte each of format and attribute, then two of a value or a length.
constexpr u8 kFormatWithLength = 4;
constexpr u8 kStackBytes = 0x12;
constexpr u8 kRegisterCount = 0x2F;

template <class T>
T read(const char* bytes, size_t index = 0) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

/// Empty if there is no such section.
std::string_view section(const char* elf, std::string_view name) {
  const auto header = read<Elf64_Ehdr>(elf);
  const char* names = elf + read<Elf64_Shdr>(elf + header.e_shoff, header.e_shstrndx).sh_offset;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const auto entry = read<Elf64_Shdr>(elf + header.e_shoff, i);
    if (names + entry.sh_name == name) return {elf + entry.sh_offset, entry.sh_size};
  }
  return {};
}

void read_needs(const char* elf, Image& image) {
  const std::string_view records = section(elf, ".nv.info");
  for (size_t at = 0; at + 4 <= records.size(); at += 4) {
    const char* record = &records[at];
    if (u8(record[0]) != kFormatWithLength) continue;
    at += read<u16>(record, 1);
    const auto attribute = u8(record[1]);
    if (attribute != kRegisterCount && attribute != kStackBytes) continue;
    const auto symbol = read<Elf64_Sym>(section(elf, ".symtab").data(), read<u32>(record, 1));
    Image::Needs& needs = image.kernels[&section(elf, ".strtab")[symbol.st_name]];
    (attribute == kRegisterCount ? needs.registers : needs.stack_bytes) = read<i32>(record, 2);
  }
}

}  // namespace

Image read_image(const void* data) {
  const auto* bytes = static_cast<const char*>(data);
  if (std::strncmp(bytes, ELFMAG, SELFMAG) != 0) {
    if (!std::strstr(bytes, ".version")) fail(CUDA_ERROR_INVALID_IMAGE, "neither a cubin nor PTX");
    return {bytes};
  }
  Image image = {std::string(section(bytes, ".nv_debug_ptx_txt")), true};
  if (image.ptx.empty())
    fail(CUDA_ERROR_INVALID_IMAGE, "the cubin has no PTX: compile it with -lineinfo");
  std::ranges::replace(image.ptx, '\0', '\n');
  read_needs(bytes, image);
  return image;
}

}  // namespace simulator
