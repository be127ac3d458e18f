#include <fmt/format.h>

#include <array>

#include "stoker/inspect/verify.h"
#include "stoker/storage/byte_count.h"
#include "stoker/text/humanize.h"
#include "stoker/text/report_json.h"

namespace stoker::inspect {
namespace {

constexpr int kVerifyJsonVersion = 1;

std::string verify_verdict(const VerifyReport& report) {
  if (report.problems.empty()) return "No problems.\n";
  std::string text =
      fmt::format("{}. Of the images, {} sound", counted(report.problems.size(), "problem"),
                  counted(report.sound, "is", "are"));
  if (report.bad > 0) text += fmt::format(", {} bad", report.bad);
  if (report.unreadable > 0) text += fmt::format(", {} unreadable", report.unreadable);
  if (report.unchecked > 0) text += fmt::format(", {} not checked", report.unchecked);
  text += ".\n";
  if (report.bad > 0) {
    text += report.kind == DatasetKind::kFolder ? "Replace or remove the bad files"
                                                : "Make the shards anew from sound files";
    text += ", or pass on_error=\"replace\" to the loader.\n";
  }
  return text;
}

ReportJson json_of(const DataProblem& problem) {
  constexpr std::array kKinds = {"bad_image", "io_error", "shard", "no_decoder"};
  return {{"kind", kKinds[static_cast<size_t>(problem.kind)]},
          {"index", problem.index ? ReportJson(*problem.index) : ReportJson()},
          {"file", problem.index ? ReportJson(problem.file) : ReportJson()},
          {"message", problem.message}};
}

}  // namespace

std::string summary_of(const VerifyReport& report) {
  if (!report.kind) return "It cannot be opened, so no image was checked.\n";
  std::string text = fmt::format("Checked {}", counted(report.samples, "image"));
  if (report.classes > 0) text += " of " + counted(report.classes, "class", "classes");
  text += fmt::format(", {}\n", format_bytes(report.bytes));
  std::string formats;
  for (const auto& [name, count] : report.formats) {
    formats += fmt::format("{} {} {}", formats.empty() ? " " : ",", count, name);
  }
  if (!formats.empty()) text += formats + '\n';
  if (report.exif_rotated > 0) {
    text += fmt::format("  {} turned or mirrored by EXIF, which only exif_transpose=True applies\n",
                        report.exif_rotated);
  }
  return text + verify_verdict(report);
}

std::string to_json(const VerifyReport& report) {
  constexpr std::array kKinds = {"folder", "pack", "tars", "tables"};
  ReportJson json = {
      {"version", kVerifyJsonVersion},
      {"ok", report.problems.empty()},
      {"kind", report.kind ? ReportJson(kKinds[static_cast<size_t>(*report.kind)]) : ReportJson()},
      {"samples", report.samples},
      {"classes", report.classes},
      {"bytes", report.bytes},
      {"sound", report.sound},
      {"bad", report.bad},
      {"unreadable", report.unreadable},
      {"unchecked", report.unchecked},
      {"formats", ReportJson::object()},
      {"exif_rotated", report.exif_rotated},
      {"warnings", report.warnings},
      {"problems", ReportJson::array()}};
  for (const auto& [name, count] : report.formats) json["formats"][std::string(name)] = count;
  for (const DataProblem& problem : report.problems) json["problems"].push_back(json_of(problem));
  return dump_report(json);
}

}  // namespace stoker::inspect
