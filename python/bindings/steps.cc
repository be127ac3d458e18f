#include "steps.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "stoker/transform/affine.h"
#include "stoker/transform/auto_augment.h"
#include "stoker/transform/colour.h"
#include "stoker/transform/crop.h"
#include "stoker/transform/erase.h"
#include "stoker/transform/flip.h"
#include "stoker/transform/resize.h"
#include "stoker/transform/to_tensor.h"

namespace stoker {
namespace {

using namespace nb::literals;

template <class T, class... Arguments>
Step make(const Arguments&... arguments) {
  return {std::make_shared<const T>(arguments...)};
}

template <class T>
const T& as(const Step& step) {
  return dynamic_cast<const T&>(*step.transform);
}

void bind_values(nb::module_& module) {
  nb::enum_<Filter>(module, "Filter")
      .value("nearest", Filter::kNearest)
      .value("bilinear", Filter::kBilinear)
      .value("bicubic", Filter::kBicubic)
      .value("lanczos", Filter::kLanczos);
  nb::enum_<PaddingMode>(module, "PaddingMode")
      .value("constant", PaddingMode::kConstant)
      .value("edge", PaddingMode::kEdge)
      .value("reflect", PaddingMode::kReflect)
      .value("symmetric", PaddingMode::kSymmetric);
  nb::enum_<ValueMap::Scale>(module, "Scale")
      .value("none", ValueMap::Scale::kNone)
      .value("whole", ValueMap::Scale::kWhole)
      .value("divided", ValueMap::Scale::kDivided)
      .value("multiplied", ValueMap::Scale::kMultiplied);
  nb::class_<Size>(module, "Size").def(nb::init<int, int>(), "width"_a, "height"_a);
  nb::class_<Padding>(module, "Padding").def(nb::init<int, int, int, int, PaddingMode, Fill>());
  nb::class_<AffineRanges>(module, "AffineRanges")
      .def(nb::init<Range, Pair, Range, Range, Range>());
  nb::class_<Form>(module, "Form").def(nb::init<>());
}

void bind_operations(nb::module_& module) {
  nb::enum_<Operation>(module, "Operation")
      .value("Identity", Operation::kIdentity)
      .value("ShearX", Operation::kShearX)
      .value("ShearY", Operation::kShearY)
      .value("TranslateX", Operation::kTranslateX)
      .value("TranslateY", Operation::kTranslateY)
      .value("Rotate", Operation::kRotate)
      .value("Brightness", Operation::kBrightness)
      .value("Color", Operation::kColor)
      .value("Contrast", Operation::kContrast)
      .value("Sharpness", Operation::kSharpness)
      .value("Posterize", Operation::kPosterize)
      .value("Solarize", Operation::kSolarize)
      .value("AutoContrast", Operation::kAutoContrast)
      .value("Equalize", Operation::kEqualize)
      .value("Invert", Operation::kInvert);
  nb::enum_<Dialect>(module, "Dialect").value("v1", Dialect::kV1).value("v2", Dialect::kV2);
  nb::class_<OperationOptions>(module, "OperationOptions").def(nb::init<Filter, Fill, Dialect>());
  nb::class_<PolicyStep>(module, "PolicyStep")
      .def(nb::init<Operation, double, int>())
      .def_ro("operation", &PolicyStep::operation)
      .def_ro("probability", &PolicyStep::probability)
      .def_ro("bin", &PolicyStep::bin);
  module.def("imagenet_policy", imagenet_policy);
  module.def("cifar10_policy", cifar10_policy);
  module.def("svhn_policy", svhn_policy);
}

void bind_constructors(nb::class_<Step>& step) {
  using Centre = std::optional<Pair>;
  step.def_static("resize", make<Resize, Size, Filter>)
      .def_static("resize_short_side", make<Resize, int, Filter, std::optional<int>>, "side"_a,
                  "filter"_a, "max_side"_a.none())
      .def_static("resize_long_side", make<ResizeLongSide, int, Filter>)
      .def_static("random_resized_crop", make<RandomResizedCrop, Size, Range, Range, Filter>)
      .def_static("center_crop", make<CenterCrop, Size>)
      .def_static("random_crop", make<RandomCrop, Size, Padding, bool>)
      .def_static("pad", make<Pad, Padding>)
      .def_static("random_horizontal_flip", make<RandomHorizontalFlip, double>)
      .def_static("random_vertical_flip", make<RandomVerticalFlip, double>)
      .def_static("random_rotation", make<RandomRotation, Range, Filter, bool, Centre, Fill>,
                  "degrees"_a, "filter"_a, "expand"_a, "centre"_a.none(), "fill"_a)
      .def_static("random_affine", make<RandomAffine, AffineRanges, Filter, Fill, Centre>,
                  "ranges"_a, "filter"_a, "fill"_a, "centre"_a.none())
      .def_static("color_jitter", make<ColorJitter, ColorJitter::Ranges>)
      .def_static("grayscale", make<Grayscale, int>)
      .def_static("random_grayscale", make<RandomGrayscale, double>)
      .def_static("rgb", make<RGB>)
      .def_static("gaussian_blur", make<GaussianBlur, Size, Range>)
      .def_static("rand_augment", make<RandAugment, int, int, int, OperationOptions>)
      .def_static("trivial_augment_wide", make<TrivialAugmentWide, int, OperationOptions>)
      .def_static("auto_augment", make<AutoAugment, Policy, OperationOptions>)
      .def_static("to_tensor", make<ToTensor>)
      .def_static("pil_to_tensor", make<PILToTensor>)
      .def_static("to_image", make<ToImage>)
      .def_static("to_dtype", make<ToDtype, ValueMap::Scale>)
      .def_static("normalize", make<Normalize, std::vector<double>, std::vector<double>>)
      .def_static("random_erasing", make<RandomErasing, double, Range, Range, std::optional<Fill>>,
                  "p"_a, "scale"_a, "ratio"_a, "value"_a.none())
      .def_static("identity", make<Identity>)
      .def_static("random_apply", [](const std::vector<Step>& steps, double p) {
        return make<RandomApply>(transforms_of(steps), p);
      });
}

std::array<int, 4> sides_of(Box box) { return {box.top, box.left, box.height, box.width}; }

// The parameters that a step draws from a key, as torchvision's get_params orders them.
void bind_draws(nb::class_<Step>& step) {
  step.def("draw_resized_crop", [](const Step& self, Size image, uint64_t key) {
    return sides_of(as<RandomResizedCrop>(self).draw(image, Key(key)));
  });
  step.def("draw_crop", [](const Step& self, Size padded, uint64_t key) {
    return sides_of(as<RandomCrop>(self).draw(padded, Key(key)));
  });
  step.def("draw_erasing", [](const Step& self, Size image, uint64_t key) {
    const std::optional<Box> box = as<RandomErasing>(self).draw(image, Key(key));
    return box ? std::optional(sides_of(*box)) : std::nullopt;
  });
  step.def("draw_angle", [](const Step& self, uint64_t key) {
    return as<RandomRotation>(self).draw(Key(key)).angle;
  });
  step.def("draw_affine", [](const Step& self, Size image, uint64_t key) {
    const Affine drawn = as<RandomAffine>(self).draw(image, Key(key));
    return nb::make_tuple(drawn.angle, drawn.translation, drawn.scale, drawn.shear);
  });
  step.def("draw_jitter", [](const Step& self, uint64_t key) {
    const auto [order, amounts] = as<ColorJitter>(self).draw(Key(key));
    return nb::make_tuple(order, amounts[0], amounts[1], amounts[2], amounts[3]);
  });
  step.def("draw_sigma",
           [](const Step& self, uint64_t key) { return as<GaussianBlur>(self).draw(Key(key)); });
  step.def("draw_actions", [](const Step& self, Size image, uint64_t key) {
    nb::list actions;
    for (const Action action : as<OperationTransform>(self).draw(image, Key(key))) {
      actions.append(nb::make_tuple(action.operation, action.magnitude));
    }
    return actions;
  });
}

}  // namespace

Steps transforms_of(const std::vector<Step>& steps) {
  Steps transforms;
  transforms.reserve(steps.size());
  for (const Step& step : steps) transforms.push_back(step.transform);
  return transforms;
}

void bind_steps(nb::module_& module) {
  bind_values(module);
  bind_operations(module);
  nb::class_<Step> step(module, "Step");
  step.def("after", [](const Step& self, Form form) { return self.transform->after(form); });
  bind_constructors(step);
  bind_draws(step);
}

}  // namespace stoker
