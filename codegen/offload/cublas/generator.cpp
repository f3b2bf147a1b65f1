#include <algorithm>
#include <unordered_map>

#include "codegen/offload/cublas/activations.h"
#include "codegen/offload/cublas/cublas.h"
#include "codegen/offload/cublas/description.h"
#include "codegen/offload/links.h"
#include "ir/error.h"
#include "ir/kernel/anchor.h"

namespace onnx2so::codegen::cublas {
namespace {

using namespace ir;

constexpr unsigned char kRuntimeX86[] = {
#include "codegen/offload/cublas/x86_64.inc"
};
constexpr unsigned char kRuntimeArm[] = {
#include "codegen/offload/cublas/aarch64.inc"
};

int32_t dataTypeOf(Value tensor) {
  const DType element = tensor->tensorType().element;
  if (element == DType::F32) return kFloat32;
  return element == DType::F16 ? kFloat16 : kBFloat16;
}

/// The left operand, the right one, and the residual or null.
std::vector<Value> inputsOf(const Match& match) {
  const std::optional<Link>& sum = match.links[kResidual];
  return {match.anchor().operands[0], match.anchor().operands[1], sum ? residualOf(*sum) : nullptr};
}

/// In the order of Size. If all matrices of the batch meet one right operand, they are one matrix.
std::vector<Index> sizesOf(const Match& match) {
  const Shape& result = match.anchor().tensorType().shape;
  const Shape& right = match.anchor().operands[1]->tensorType().shape;
  const auto firstRowAxis = result.begin() + (std::ssize(right) - 2);
  return {product(Shape(result.begin(), firstRowAxis)),
          product(Shape(firstRowAxis, result.end() - 1)), result.back(), right[right.size() - 2],
          match.operations.back()->tensorType().storedBytes()};
}

class Generator {
 public:
  Generator(const OffloadedRegion& region, Image& image, Description& description)
      : image_(image), description_(description) {
    for (const auto* buffers : {&region.operands, &region.function->body.results}) {
      for (const Value buffer : *buffers) places_.emplace(buffer, description.bufferCount++);
    }
    places_.emplace(nullptr, kNone);
    for (const Match& match : region.matches) {
      for (const Value input : inputsOf(match)) ++readsLeft_[input];
    }
  }

  void add(const Match& match) {
    const std::vector<Value> inputs = inputsOf(match);
    const Value result = match.operations.back();
    Gemm& gemm = image_.append(description_.gemms);
    gemm.operandType = dataTypeOf(inputs[0]);
    ONNX2SO_CHECK(gemm.operandType == dataTypeOf(inputs[1]));
    gemm.resultType = dataTypeOf(result);
    const bool usesTf32 =
        gemm.operandType == kFloat32 && precisionOf(match.anchor().attributes) == Precision::Tf32;
    gemm.computeType = usesTf32 ? kComputeTf32 : kComputeFloat32;
    gemm.result = placeFor(result);
    gemm.left = read(inputs[0]);
    gemm.right = read(inputs[1]);
    gemm.residual = read(inputs[2]);
    writeEpilogue(match, gemm);
  }

  void finish() {
    image_.setString(description_.biases, biases_);
    description_.biasBytes = std::ssize(biases_);
  }

 private:
  int32_t placeFor(Value result) {
    if (const auto buffer = places_.find(result); buffer != places_.end()) return buffer->second;
    if (freeBlocks_.empty())
      freeBlocks_.push_back(description_.bufferCount + description_.blockCount++);
    const int32_t block = places_[result] = freeBlocks_.back();
    freeBlocks_.pop_back();
    return block;
  }

  int32_t read(Value input) {
    const int32_t place = places_.at(input);
    if (--readsLeft_[input] == 0 && place >= description_.bufferCount) freeBlocks_.push_back(place);
    return place;
  }

  void writeEpilogue(const Match& match, Gemm& gemm) {
    gemm.scale = 1;
    if (const std::optional<Link>& link = match.links[kAffine]) {
      const int columns = columnAxisOf(match.anchor());
      const Affine affine = affineOf(*link, columns).value();
      gemm.scale = static_cast<float>(affine.scale.number().real());
      if (!isExactly(affine.shift, 0)) {
        const DType type = match.operations.back()->tensorType().element;
        gemm.epilogue |= kBias;
        gemm.biasOffset = addBias(tabulate(cast(affine.shift, type), *link, columns));
      }
    }
    if (const auto& link = match.links[kActivation]) gemm.epilogue |= isRelu(*link) ? kRelu : kGelu;
    if (gemm.epilogue == 0) gemm.epilogue = kNoEpilogue;
  }

  int64_t addBias(const Array& bias) {
    const int64_t offset = runtime::alignUp<int64_t>(std::ssize(biases_), kWorkspaceAlignment);
    biases_.resize(offset);
    biases_.append(reinterpret_cast<const char*>(bias.bytes().data()), bias.bytes().size());
    return offset;
  }

  Image& image_;
  Description& description_;
  std::unordered_map<Value, int32_t> places_;
  std::unordered_map<Value, int> readsLeft_;
  std::vector<int32_t> freeBlocks_;
  std::string biases_;
};

}  // namespace

std::vector<Index> generate(const OffloadedRegion& region, Image& image, const void*& description) {
  Generator generator(region, image, image.create<Description>(description));
  std::vector<Index> dims;
  for (const Match& match : region.matches) {
    generator.add(match);
    std::ranges::copy(sizesOf(match), std::back_inserter(dims));
  }
  generator.finish();
  return dims;
}

std::span<const unsigned char> runtimeObject(Architecture architecture) {
  if (architecture == Architecture::X86_64) return kRuntimeX86;
  return kRuntimeArm;
}

}  // namespace onnx2so::codegen::cublas
