#include "stoker/dataset/pack/pack_member.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "stoker/base/hash.h"
#include "stoker/dataset/decode/decode_content.h"
#include "stoker/dataset/record/label_member.h"
#include "stoker/dataset/store/sample_store.h"
#include "stoker/image/decode.h"
#include "stoker/image/encode.h"
#include "stoker/image/format.h"
#include "stoker/image/jpeg/tile_encoder.h"
#include "stoker/image/render.h"
#include "stoker/storage/out_of_resources.h"
#include "stoker/storage/tar_writer.h"

namespace stoker {
namespace {

PackMember member_of(Bytes content, Conversion conversion, EntryKind kind = EntryKind::kFile) {
  if (content.size() > kMaxFieldBytes) throw ImageError("is over 1 GiB once it is decoded");
  if (format_of(content.view()) == Format::kTiles) kind = EntryKind::kTiles;
  const PackEntry entry = {.checksum = hash64(content.view()),
                           .size = static_cast<uint32_t>(content.size()),
                           .kind = kind};
  return {std::move(content), entry, conversion, {}};
}

// `cause` holds no path, so that the pack's bytes do not depend on where its source lay.
PackMember marked(std::string_view cause, std::string problem) {
  PackMember member = member_of(Bytes(as_bytes(cause)), Conversion::kMarked);
  member.entry.flags = kBadSample;
  member.problem = std::move(problem);
  return member;
}

// To the size that torchvision's Resize(short_side) gives, but never a larger one. The horizontal
// pass always comes first, so that a pack's bytes do not depend on the installed Pillow.
View view_for(Size size, int short_side) {
  View view = View::of(size);
  const int shorter = std::min(size.width, size.height);
  if (short_side == 0 || shorter <= short_side) return view;
  const auto scaled = [&](int side) {
    return static_cast<int>(int64_t{side} * short_side / shorter);
  };
  view.resized = {scaled(size.width), scaled(size.height)};
  view.filter = Filter::kBicubic;
  view.window = Box::of(view.resized);
  return view;
}

// An array's image, which shows one channel if it has one.
PackMember of_pixels(Source& source, const PackEncoding& encoding) {
  const View view = view_for(source.size(), encoding.short_side);
  return member_of(to_raw(render(source, view, source.channels())),
                   view.resizes() ? Conversion::kShrunk : Conversion::kPixels, EntryKind::kPixels);
}

// A JPEG, and not tiles: whoever shrinks wants few bytes.
PackMember shrunk(Source& source, const View& view, int quality) {
  const Image image = render(source, view, source.stored_channels());
  const bool fits = std::max(image.width(), image.height()) <= kMaxJpegSide;
  return member_of(fits ? to_jpeg(image, quality) : to_png(image), Conversion::kShrunk);
}

PackMember of_file(ByteView file, const PackEncoding& encoding, bool keeps_mode) {
  thread_local Bytes tiles;
  if (!encoding.keep_original && encoding.short_side == 0 && encode_tiles(file, tiles) &&
      tiles.size() <= kMaxFieldBytes) {
    return member_of(Bytes(tiles.view()), Conversion::kTiles);
  }
  std::unique_ptr<Source> source = open_image(file);
  const View view = view_for(source->size(), encoding.short_side);
  if (view.resizes()) return shrunk(*source, view, encoding.quality);

  const Format format = format_of(file);
  const bool is_native = format == Format::kJpeg || format == Format::kPng ||
                         format == Format::kWebp || format == Format::kTiles;
  if (!is_native && !encoding.keep_original && !keeps_mode) {
    return member_of(to_png(render(*source, view, source->stored_channels())), Conversion::kPixels);
  }
  read_and_discard(*source);
  return member_of(Bytes(file), Conversion::kUnchanged);
}

// Null unless the content is pixels that need no decoder. A damaged raw file is left to of_file().
std::unique_ptr<Source> pixels_in(const Content& content) {
  if (content.encoding == Content::Encoding::kFile && !is_raw(content.bytes)) return nullptr;
  try {
    return open_content(content);
  } catch (const ImageError&) {
    return nullptr;
  }
}

std::string_view extension_by_content(const PackMember& member) {
  if (member.conversion == Conversion::kMarked) return "bad";
  const ByteView content = member.content.view();
  if (member.entry.kind == EntryKind::kPixels) return content[1] == '5' ? "pgm" : "ppm";
  const std::string_view extension = extension_of(format_of(content));
  return extension.empty() ? "img" : extension;
}

// The name by which WebDataset's readers decode the member, if they can.
std::string full_ending_of(const PackMember& member, const FieldInfo& field) {
  std::string name = field.name();
  const bool is_own =
      member.conversion == Conversion::kMarked || member.entry.kind == EntryKind::kTiles;
  if (!field.is_column && !is_own) return name;
  if (field.type == FieldType::kImage || is_own) {
    const std::string extension(extension_by_content(member));
    return name == "jpg" || name == extension ? extension : name + '.' + extension;
  }
  if (field.type == FieldType::kBytes) return name;
  return name + (field.type == FieldType::kText ? ".txt" : ".json");
}

}  // namespace

PackMember image_member(const Content& content, const std::string& name,
                        const PackEncoding& encoding, bool keeps_mode) {
  try {
    const int orientation = orientation_of(content);
    const std::unique_ptr<Source> pixels = pixels_in(content);
    PackMember member =
        pixels ? of_pixels(*pixels, encoding) : of_file(content.bytes, encoding, keeps_mode);
    member.entry.orientation = static_cast<uint8_t>(orientation);
    return member;
  } catch (const ImageError& error) {
    return marked(error.what(), fmt::format("{} {}.", name, error.what()));
  } catch (const DecoderError& error) {
    throw DecoderError(fmt::format("{}: {}", name, error.what()));
  } catch (const std::bad_alloc&) {
    throw OutOfMemory::for_image(name);
  }
}

PackMember plain_member(ByteView content) {
  const PackEntry entry = {.checksum = hash64(content),
                           .size = static_cast<uint32_t>(content.size())};
  return {Bytes(content), entry, Conversion::kUnchanged, {}};
}

PackMember field_member(ByteView content, FieldType type,
                        const std::function<std::string()>& name) {
  const std::string fault = fault_in_field(content, type);
  return fault.empty() ? plain_member(content)
                       : marked(fault, fmt::format("{} {}.", name(), fault));
}

PackMember marked_member(std::string problem) {
  return marked("could not be taken from its source", std::move(problem));
}

std::string ending_of(const PackMember& member, const FieldInfo* field) {
  if (member.entry.kind == EntryKind::kNothing) return "none";
  if (field == nullptr) return std::string(extension_by_content(member));
  std::string ending = full_ending_of(member, *field);
  // The key has at most twenty digits.
  const bool fits = ending.size() + 21 <= kLongestTarName &&
                    ending.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
  return fits ? ending : fmt::format("field{}", member.entry.field());
}

}  // namespace stoker
