#pragma once

#include "ir/kernel/pattern.h"
#include "optimizer/pass.h"

/// Each pass replays `main` through the builder, so each also folds shape arithmetic and drops
/// dead code.
namespace onnx2so::transform {

/// Computes every type afresh and inlines calls, which leaves one function.
Pass inferType();

/// Runs what is known: it inlines calls and closures, takes the branch of an `if` on a constant,
/// and unrolls a loop with a constant trip count if that adds few operations. It follows what
/// references hold, so that their reads go, and their writes with them.
///
///     %r = ref (%x)                                        %t = if (%c) { yield %y }
///     %t = if (%c) { write (%r, %y) yield } else ...  ==>       else { yield %x }
///     %z = read (%r)                                       %z = get_item (%t) field 0
///
/// A closure or a reference stays where only a run can tell which one is meant.
Pass partialEval();

/// Evaluates partially if there are references or closures, of which a library can hold none.
Pass lowerReferences();

/// Makes each `fn` a function of the module, whose first parameters are what it captured.
Pass lambdaLift();

/// Gives each matmul and convolution the context's precision for its node, unless its own is as
/// low.
///
///     %y = matmul (%x, %w)     ==>     %y = matmul (%x, %w) precision f16
Pass setPrecision();

/// Makes a view of a view read the source itself.
///
///     %t = map (i0, i1) -> %x[i1, i0]
///     %u = map (i0, i1) -> %t[i1, i0]      ==>     %x
Pass composeViews();

/// Computes a matmul or a convolution of 8-bit integers, less their zero points and perhaps scaled,
/// as one of narrow integers. The sums are exact, and the scales are applied to them.
///
///     %y = conv((%x - a) * s, (%w - b) * t)     ==>     %y = f32(conv(%x - a, %w - b)) * (s * t)
Pass useIntegerProducts();

/// Moves quantised or 16-bit weights to the right of a matmul, where a kernel decodes them as it
/// goes.
///
///     %y = matmul(decode(%w), %x)     ==>     %y = transpose(matmul(transpose(%x), decode(%w')))
Pass transposeLeftWeights();

/// Has a matmul or a convolution read 16-bit floats as they are, as tensor cores take them, and not
/// a widened copy. Its sums stay wide, so no value changes.
///
///     %y = matmul(f32(%x), %w)     ==>     %y = matmul(%x, %w)
Pass narrowProducts();

/// Evaluates, at compile time, what does not depend on a model input.
///
/// A result much larger than its sources (a broadcast, a dequantised weight) is not stored, and
/// neither is one that would take long. An operation that would fail is kept, because its branch
/// may never run.
Pass foldConstant();

/// Computes equal operations on equal operands once. Branches and loops are not compared, nor is
/// what takes or gives a reference or a closure.
Pass eliminateCommonSubexpressions();

/// Has maps, reductions of rows, and matmuls with finite constant weights read the entries of
/// "ir/sparse_rows.h", and not the wide matrix that is made of them.
///
///     %x = dense(%columns, %values)
///     %y = matmul(%x * %idf, %w)      ==>     %y = sum(%values * %idf[%columns] * %w[%columns])
///
/// A map is left alone if the elements that a row does not list would come to differ.
Pass keepRowsSparse();

/// Only replays, which drops what "ir/rewrite/dead_code.h" says. The pipeline has no need of it.
Pass deadCodeElimination();

/// Makes a composite function of each match, tagged with the match's name. First it converts the
/// operands of those whose patterns ask for a type.
Pass fuseOpsByPattern(std::vector<ir::Pattern> patterns);

/// Merges neighbouring calls of one back end's composites into regions, until any further merge
/// would make a cycle. A region is a function that calls its composites. It is tagged with its back
/// end, and its name is its symbol.
///
///     a -+-> b ------+-> d        {a, b} and {d}, since x comes after a and before d
///        +-> x ------+
Pass mergeCompositeFunctions();

/// Makes one matmul of the gates of a recurrent cell or a gated MLP, with their columns interleaved
/// as "ir/kernel/gates.h" shows, so that what combines them can be its epilogue.
///
///     %p = matmul(%x, %w);  %s = %p + %bias          %p = matmul(%x, %interleaved)
///     %a, %b = split(%s)                      ==>    %a = gate 0 of %p + first half of %bias
///     %y = %a * tanh(%b)                             %b = gate 1 of %p + second half of %bias
///
/// Matmuls of one input whose results meet element by element become gates in the same way. Parts
/// that are only moved on, as queries and keys are, stay where they are contiguous. For a GPU
/// the weights may be quantised.
Pass interleaveGates();

/// Stores each large matrix of float weights, and each table of embeddings, in the context's
/// `weightBits`; see "optimizer/transform/weight_encoding.h". It changes what the module computes.
Pass compressWeights();

/// Makes one matmul of those that have the same input and constant weights, as an attention's
/// queries, keys and values do. Their biases and quantised weights are joined too.
///
///     %q = matmul(%x, %wq) + %bq              %all = matmul(%x, [%wq %wk]) + [%bq 0]
///     %k = matmul(%x, %wk)           ==>      %q, %k = views of %all
///
/// One that has more of an epilogue, or that is an output, is left, since it would need a kernel
/// for that.
Pass mergeSiblingProducts();

/// Writes as maps what a rotary embedding is made of: a matmul of depth 1, and a concat of two
/// equal parts of one tensor, each perhaps negated. They then fuse, and no load waits for a branch.
///
///     concat(-%x[32:], %x[:32])     ==>     map (i) -> let $0 = %x[(i + 32) % 64];
///                                                      select(i >= 32, $0, -$0)
Pass lowerToMaps();

/// Makes one loop of two neighbouring recurrent layers that are alike and independent, as the
/// directions of a bidirectional layer are, so that a GPU can run them side by side.
///
///     %f = loop (%a = %h) for t < n { ... }      ==>     %both = loop (%a = %h, %b = %g) for t < n
///     %r = loop (%b = %g) for u < n { ... }
///
/// On a CPU it would only make two sets of weights compete for the cache.
Pass fuseLoops();

/// Computes a convolution of a few filters, which would leave most lanes of a GEMM idle, as a
/// matmul with the pixels for its columns and a row for each tap of each filter. The rows are then
/// shifted and added.
///
///     %y = conv(%x, %w)     ==>     %p = matmul(%w as [taps, channels], %x as [channels, pixels])
///                                   %y = map (i) -> %p[0, i - 1] + %p[1, i] + %p[2, i + 1]
Pass lowerNarrowConvs();

/// Makes a convolution of a video by filters of 1 x 3 x 3 one of a batch of its frames, to which
/// Winograd's method applies.
Pass squeezeConvs();

/// Chooses the order in which each computed tensor is stored. Convolutions and pools put channels
/// last, and get a copy of an input that has them elsewhere. Other operations follow their largest
/// operand, so that a transpose moves nothing. What leaves a region is row-major.
Pass alterOpLayout();

/// Pads the input of a convolution beforehand if its channels are few or lie apart, since a kernel
/// can afford to test for the border only once per run of contiguous channels. The same goes for
/// the wide border of a long depthwise filter.
Pass padShallowConvs();

/// Copies the input of a convolution whose channels are no multiple of four, as an image's are not,
/// so that they come last and a GPU can fetch them in chunks. It adds channels of zeros to both
/// operands, unless a row of the window is whole chunks without them.
Pass alignConvChannels();

/// Computes 3 x 3 convolutions with constant filters by Winograd's method, where a cost model says
/// that pays. It takes four times the weights, or up to 5.5 times with a stride of 2, and rounds
/// about twice as coarsely. A tile that holds an outlier, an infinity or a NaN is computed
/// directly; see "optimizer/transform/winograd_range.h". On integers it is used only where it is
/// exact.
Pass useWinograd();

/// Rounds the weights of each matmul and convolution to what is fastest within its precision:
/// scaled integers (see "ir/kernel/scaled_weights.h") or bfloat16. Those of 16 bits have less than
/// TF32's error.
///
///     %y = matmul (%x, %w) precision tf32   ==>   %v = map f32(%codes) * %scales * %balance
///                                                 %y = matmul (%x, %v) precision int16
Pass scaleWeights();

/// Stores the constant operand of each matmul and convolution in the order that its kernel reads.
/// Where maps decode that operand from constants, it is those constants that are stored so.
Pass packWeights();

/// Makes a gather read packed weights that equal its table or the transpose, as a language model's
/// last layer does its embedding. Eliminating common subexpressions then leaves one copy. The same
/// goes for the integers and scales of a compressed table, whose small integers first share bytes.
/// A matmul likewise reads large weights from those of an earlier one, if they are their transpose.
Pass shareTiedWeights();

/// Has the operands of a concat computed where they are to lie in its result, if a tiled kernel
/// reads that. They get the layouts of "ir/sublayout.h", and the concat moves nothing.
Pass concatInPlace();

/// Where the output of a state is its input with more at the end of one axis, as a KV cache's is,
/// stores both with that axis outermost. The old value is then the start of the new one, so a run
/// writes only what it adds. Whatever needs either of them row-major gets a copy.
Pass growStateInPlace();

/// Turns all computation into calls of kernels: one per operation at O0, and from O1 one per group
/// that "optimizer/fusion/partition.h" finds.
Pass fuseOps();

/// Stores in 16 bits the weights and the activations that a GPU's matmuls, convolutions and
/// attention would round to that by their precision, and those of the layers between. Kernels widen
/// what they read, and compute as before. What enters or leaves a region stays wide.
///
///     %y = call @norm(%x)                  %y = call @norm(%x)           f16
///     %z = call @dense(%y, %w)     ==>     %z = call @dense(%y, %h)      %h is %w in f16
Pass storeHalves();

/// Where only a matmul by constants reads the result of a kernel that normalises rows, has the
/// matmul's kernel compute that itself at the sizes of "ir/kernel/few_rows.h".
Pass fusePrologues();

/// Makes one kernel of neighbouring elementwise ones that read a common tensor and whose results
/// have one shape and layout, as those do that add to a cache's keys and values.
Pass mergeSiblingMaps();

/// Gives each reduction of few long rows a kernel of its own, which a GPU can split among blocks.
/// The maps between the reductions are computed again in each kernel that needs them.
///
///     %y = call @softmax(%x)      ==>     %m = call @maximum(%x)
///                                         %s = call @sum(%x, %m)
///                                         %y = call @divide(%x, %m, %s)
Pass splitLongRows();

/// Puts each kernel on the GPU. Serial ones that cannot run there or would be slower stay on the
/// CPU, as do those with too many operands for a launch and the regions of a CPU's back end. Every
/// tensor is then in the GPU's memory unless the CPU has computed it or is about to read it, so
/// those calls get copies around them; see "ir/kernel/transfer.h".
///
///     %y = call @sort(%x)      ==>    %a = call @download(%x)
///     %z = call @scale(%y)            %b = call @sort(%a)
///                                     %y = call @upload(%b)
///                                     %z = call @scale(%y)
Pass placeKernels();

/// Decides where each tensor of a fused `main` is stored, and records that as the module's
/// `memory`. It must be the last pass that changes the module.
///
/// A result of a region is computed where the region must leave it: in the caller's buffer, in the
/// result of an `if`, or in what a loop carries or stacks. All else goes into one arena, where
/// tensors that are never live together share bytes. From O1, a kernel's result also takes over the
/// buffer of an overwritable operand that dies there.
///
/// From O1, a GPU's kernels are first reordered into waves; see "optimizer/memory/waves.h". All
/// that the members of a wave read and write is live together, and none writes over what another
/// reads.
///
/// State that grows stays where its input is.
///
/// A tensor whose shape does not follow from those of the inputs cannot be in the arena. It gets a
/// block of the heap, which it shares with others that are never live with it. With a GPU,
/// what a call leaves on the host gets a block there in the same way.
Pass planMemory();

/// Prints the module to standard error, without its large constants, and gives it back untouched.
Pass debugPrint();

/// All that happens between the importer and code generation. A pass that is listed here can be
/// disabled, printed after, and run by its name from the command line and from Python. What matches
/// `patterns` is left to outside back ends.
inline Pass pipeline(const std::vector<ir::Pattern>& patterns = {}) {
  std::vector<Pass> offloading;
  if (!patterns.empty()) offloading = {fuseOpsByPattern(patterns), mergeCompositeFunctions()};
  return sequential({
      inferType(),
      fromLevel(1, partialEval()),
      lowerReferences(),
      lambdaLift(),
      setPrecision(),
      // Before folding, so that a weight behind several views is copied once.
      fromLevel(1, composeViews()),
      // Before folding, which would decode small weights, and which sums the columns of the rest.
      fromLevel(2, forProducts(useIntegerProducts())),
      fromLevel(2, forCpu(forProducts(transposeLeftWeights()))),
      fromLevel(1, forGpu(narrowProducts())),
      fromLevel(1, foldConstant()),
      // Before layouts are chosen, so that equal values cannot be given different ones.
      fromLevel(1, eliminateCommonSubexpressions()),
      // It needs weights as plain constants, and leaves no matmul for a back end to take.
      fromLevel(1, keepRowsSparse()),
      // Once weights are plain constants, and before anything is arranged for our own kernels.
      sequential(std::move(offloading)),
      fromLevel(2, interleaveGates()),
      // After that pass, which on a CPU takes only plain constants.
      compressWeights(),
      fromLevel(2, mergeSiblingProducts()),
      // After that pass, which knows by its slices that a rotation is no epilogue.
      fromLevel(2, forGpu(lowerToMaps())),
      fromLevel(2, forGpu(fuseLoops())),
      fromLevel(2, forCpu(forProducts(lowerNarrowConvs()))),
      fromLevel(3, forCpu(forProducts(squeezeConvs()))),
      fromLevel(2, alterOpLayout()),
      // It needs channels to be last, and leaves matmuls whose weights have yet to be packed.
      fromLevel(3, forCpu(forProducts(useWinograd()))),
      fromLevel(2, forCpu(forProducts(padShallowConvs()))),
      fromLevel(2, forGpu(alignConvChannels())),
      fromLevel(2, forCpu(scaleWeights())),
      fromLevel(2, forProducts(packWeights())),
      fromLevel(2, shareTiedWeights()),
      // Each use of a weight has packed a copy of its own.
      fromLevel(2, eliminateCommonSubexpressions()),
      fromLevel(2, forCpu(concatInPlace())),
      // At every level, since only such state can be cut back. No layout may change after it.
      growStateInPlace(),
      fuseOps(),
      // After fusion, which decides what is stored.
      fromLevel(1, forGpu(storeHalves())),
      // These copy the bodies of kernels, so they follow whatever changes those.
      fromLevel(2, forGpu(fusePrologues())),
      fromLevel(2, forGpu(mergeSiblingMaps())),
      fromLevel(2, forGpu(splitLongRows())),
      forGpu(placeKernels()),
      planMemory(),
  });
}

}  // namespace onnx2so::transform
