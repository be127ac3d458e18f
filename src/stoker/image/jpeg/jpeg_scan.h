// Reads the coefficients of an ordinary JPEG: sequential, Huffman coded, in one scan. libjpeg
// parses the header, and is the judge of every file in which anything is irregular.
#pragma once

#include <cstdint>
#include <exception>

#include "stoker/base/bytes.h"
#include "stoker/image/jpeg/jpeg_reader.h"
#include "stoker/image/jpeg/mcu_kernel.h"

namespace stoker {

// The file may be damaged or only odd. What was decoded before is right; give the rest to libjpeg.
class IrregularJpeg : public std::exception {};

// A thread may use one JpegScan at a time, since they share its tables. Every call may throw
// IrregularJpeg.
class JpegScan {
 public:
  // Whether JpegScan can read this file. The reader has read the header and no more.
  static bool suits(const JpegReader& reader);
  // Whether a file that suits has sound tables, and a scan that ends in the end marker. libjpeg
  // then gives pixels for it and no error, whatever the scan's bits are. Decodes nothing.
  static bool is_whole(const JpegReader& reader);
  // With `checks_all`, it decodes the restart intervals that it could jump over.
  JpegScan(const JpegReader& reader, bool checks_all);

  Size mcus() const { return mcus_; }
  int blocks_in_mcu() const { return layout_.count; }

  // Decodes `count` MCUs from number `first`, which is not behind the last call's. `blocks` is
  // aligned for vectors, and is written as mcus::decode says.
  void read(int first, int count, int16_t* blocks);
  // Goes through the rest, and requires the end marker right after it.
  void finish();

 private:
  void advance(int count, int16_t* blocks);
  void fill_window();
  void end_interval(uint8_t marker);

  Size mcus_;
  mcus::Layout layout_;
  mcus::Cursor cursor_;
  bool checks_all_;
  int interval_;            // MCUs between restart markers
  int next_ = 0;            // MCU
  int interval_end_;        // the MCU that starts the next interval
  ByteView rest_;           // of the file, after the window
  uint8_t* window_;         // the scan's next bytes, without their stuffing
  size_t filled_ = 0;       // of the window
  bool at_marker_ = false;  // whether the window holds the end of the interval
};

}  // namespace stoker
