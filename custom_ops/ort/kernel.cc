// Checks a node's tensors and turns them into a job.
#include "ort/kernel.h"

#include <vector>

#include "ort/attributes.h"
#include "ort/device.h"
#include "ort/dimensions.h"

namespace ortact::ort {
namespace {

class TableKernel : public Kernel {
 public:
  TableKernel(const Overload& overload, const OrtKernelInfo* info)
      : overload_(overload), attributes_(overload.op, info), device_(overload.is_cuda) {}

  const char* name() const final { return overload_.op.name; }

 protected:
  Dimensions input_dimensions(Ort::KernelContext context, size_t index) const {
    const Ort::ConstValue value = context.GetInput(index);
    if (!value) refuse("input ", index, " is missing");
    ONNXTensorElementDataType type;
    Dimensions dimensions;
    Ort::ThrowOnError(Ort::GetApi().GetTensorElementTypeAndShapeDataReference(
        value, &type, &dimensions.extents, &dimensions.rank));
    if (type != overload_.onnx_type) refuse("all inputs must have the same element type");
    return dimensions;
  }

  // Checks the other inputs against the shapes of X and of the forward result Y, and allocates the
  // output. Returns whether there is anything to compute.
  bool bind(Ort::KernelContext context, const Dimensions& x, const Dimensions& y,
            Tensors& tensors) const {
    const Operator& op = overload_.op;
    tensors.type = overload_.type;
    tensors.shape = axis_ ? x.around(x.position(*axis_)) : Shape{1, 1, x.product(0, x.rank)};
    tensors.x = context.GetInput(0).GetTensorRawData();
    for (int i = 1; i < op.input_count; ++i) {
      const auto checked = [&](const char* input, const Dimensions& expected) {
        const Dimensions actual = input_dimensions(context, i);
        if (actual != expected) {
          refuse(input, " has shape ", actual, ", but an input of shape ", x, " needs ", expected);
        }
        return context.GetInput(i).GetTensorRawData();
      };
      if (op.inputs[i] == Input::kBias) tensors.bias = checked("B", {&tensors.shape.channels, 1});
      if (op.inputs[i] == Input::kResidual) tensors.residual = checked("R", x);
      if (op.inputs[i] == Input::kDy) tensors.dy = checked("dY", y);
    }
    const Dimensions& output = op.is_gradient ? x : y;
    tensors.y = context.GetOutput(0, output.extents, output.rank).GetTensorMutableRawData();
    return !output.is_empty();
  }

  const Overload& overload_;
  const Attributes attributes_;
  const Device device_;
  const std::optional<int64_t> axis_ = attributes_.integer("axis");
};

class ActivationKernel final : public TableKernel {
 public:
  using TableKernel::TableKernel;

  void compute(Ort::KernelContext context) const override {
    const Operator& op = overload_.op;
    ActivationJob job{{}, op.activation, attributes_.reals(), order_, op.residual_first};
    const Dimensions x = input_dimensions(context, 0);
    if (bind(context, x, x, job)) device_.run(job, context);
  }

 private:
  const int order_ = int(attributes_.integer("order").value_or(overload_.op.is_gradient));
};

class MaxoutKernel final : public TableKernel {
 public:
  using TableKernel::TableKernel;

  void compute(Ort::KernelContext context) const override {
    const Dimensions x = input_dimensions(context, 0);
    std::vector<int64_t> y(x.extents, x.extents + x.rank);
    int64_t& channels = y[x.position(*axis_)];
    if (channels % groups_ != 0) {
      refuse("attribute 'groups' is ", groups_, ", which does not divide the ", channels,
             " channels of shape ", x);
    }
    channels /= groups_;
    const Dimensions result{y.data(), y.size()};
    const auto run = [&](auto job) {
      if (bind(context, x, result, job)) device_.run(job, context);
    };
    const MaxoutJob maxout{{}, groups_, strided_};
    if (!pool_size_) return run(maxout);
    const size_t rows = x.row_position(*axis_);
    const Image image = result.as_image(rows);
    y[rows] /= *pool_size_;
    y[rows + 1] /= *pool_size_;
    run(MaxoutPoolJob{maxout, image, *pool_size_});
  }

 private:
  const int64_t groups_ = *attributes_.integer("groups");
  const bool strided_ = *attributes_.integer("strided");
  const std::optional<int64_t> pool_size_ = attributes_.integer("size");
};

class LrnKernel final : public TableKernel {
 public:
  LrnKernel(const Overload& overload, const OrtKernelInfo* info) : TableKernel(overload, info) {
    const int64_t size = *attributes_.integer("size");
    const int64_t before = attributes_.integer("before").value_or((size - 1) / 2);
    if (before >= size) refuse("attribute 'before' is ", before, ", not below 'size' ", size);
    window_ = {before, size - 1 - before, attributes_.real("bias"),
               double(attributes_.real("alpha")) / double(size), attributes_.real("beta")};
  }

  void compute(Ort::KernelContext context) const override {
    LrnJob job{{}, window_};
    const Dimensions x = input_dimensions(context, 0);
    if (!bind(context, x, x, job)) return;
    job.window.before = std::min(job.window.before, job.shape.channels - 1);
    job.window.after = std::min(job.window.after, job.shape.channels - 1);
    device_.run(job, context);
  }

 private:
  math::LrnWindow window_;
};

class MaxPoolKernel final : public TableKernel {
 public:
  using TableKernel::TableKernel;

  void compute(Ort::KernelContext context) const override {
    const Dimensions x = input_dimensions(context, 0), dy = input_dimensions(context, 1);
    const size_t height = x.row_position(*axis_);
    if (dy.rank != 4) refuse("dY must have rank 4, not shape ", dy);
    if (*std::max_element(x.extents + 1, x.extents + 4) > kLongestSide) {
      refuse("shape ", x, " has a side longer than ", kLongestSide);
    }
    int64_t y[4];
    std::copy_n(x.extents, 4, y);
    const Image image = x.as_image(height);
    MaxPoolJob job{{},
                   image.outer,
                   image.inner,
                   rows_.over(image.rows, dy.extents[height], y[height]),
                   columns_.over(image.columns, dy.extents[height + 1], y[height + 1])};
    if (bind(context, x, {y, 4}, job)) device_.run(job, context);
  }

 private:
  static constexpr int64_t kLongestSide = 1 << 24;

  struct Window {
    Window(const Attributes& attributes, const std::string& axis)
        : kernel(int(*attributes.integer("kernel_" + axis))),
          stride(int(*attributes.integer("stride_" + axis))),
          pad(int(*attributes.integer("pad_" + axis))) {
      if (pad >= kernel)
        refuse("attribute 'pad_", axis, "' is ", pad, ", not below the kernel's ", kernel);
    }

    // dY tells the number of windows; `fitting` is the nearest that padding at the end allows.
    math::PoolAxis over(int64_t size, int64_t windows, int64_t& fitting) const {
      const int64_t fewest = std::max<int64_t>(size + pad - kernel + stride, stride) / stride;
      fitting = std::clamp(windows, fewest, std::max(fewest, ceil_div(size + pad, stride) + 1));
      return {int(size), int(fitting), kernel, pad, math::SmallDivisor(stride)};
    }

    int kernel, stride, pad;
  };

  const Window rows_{attributes_, "h"}, columns_{attributes_, "w"};
};

}  // namespace

std::unique_ptr<Kernel> Kernel::create(const Overload& overload, const OrtKernelInfo* info) {
  switch (overload.op.family) {
    case Family::kActivation:
      return std::make_unique<ActivationKernel>(overload, info);
    case Family::kMaxout:
      return std::make_unique<MaxoutKernel>(overload, info);
    case Family::kLrn:
      return std::make_unique<LrnKernel>(overload, info);
    case Family::kMaxPool:
      return std::make_unique<MaxPoolKernel>(overload, info);
  }
  throw std::logic_error("unknown operator family");
}

}  // namespace ortact::ort
