// An image whose pixels are made only where they are asked for.
#pragma once

#include <cstdint>
#include <memory>

#include "stoker/base/error.h"
#include "stoker/image/geometry.h"
#include "stoker/image/image.h"

namespace stoker {

// Bad image content. This layer knows no file names, so what() is the rest of a sentence that
// starts with one, without the full stop: "is cut short: ...".
class ImageError : public DataError {
 public:
  using DataError::DataError;
};

// Rows and columns are padded, so a thin image needs far more memory than its pixels suggest.
constexpr int kMaxImageSide = 1 << 20;

// Throws ImageError for a size of no pixels, more than kMaxPixels or a side over kMaxImageSide.
void check_pixel_count(int64_t width, int64_t height);

constexpr int kBandRows = 32;

// kBandRows rows of a box, stored column by column so that a horizontal filter works on whole
// vectors. Channel c of pixel (box.left + x, top + y) is at (x * stored_channels + c) * kBandRows +
// y. Rows outside the box hold anything.
struct Band {
  const uint8_t* columns;
  int top;
};

class BandSink {
 public:
  virtual ~BandSink() = default;
  // The band is valid during the call.
  virtual void write(const Band& band) = 0;
};

// One thread uses a source at a time.
class Source {
 public:
  virtual ~Source() = default;

  virtual Size size() const = 0;
  // The channels that the user sees: 3 for every file, as after Pillow's convert("RGB").
  virtual int channels() const { return 3; }
  // The channels that bands hold: 1 if all channels are equal.
  virtual int stored_channels() const = 0;

  // Gives `sink` adjoining bands that cover `box`, from the top. The box is inside the image and
  // not empty. The sink must not read another source. Throws ImageError.
  virtual void read(Box box, BandSink& sink) = 0;

  // From now on read() also finds the damage that lies outside its box, which may take longer.
  virtual void check_whole_file() {}

  // The image of the stored channels if it is in memory already, else null.
  virtual Image* pixels() { return nullptr; }
};

// A source that shows `channels`, which is 3 or the image's own count.
std::unique_ptr<Source> source_of(Image image, int channels);

// A source that shows the image's own channels. The image must outlive it.
std::unique_ptr<Source> source_borrowing(Image& image);

// Decodes every pixel and keeps none, to find any damage. Throws ImageError.
void read_and_discard(Source& source);

}  // namespace stoker
