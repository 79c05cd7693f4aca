"""Operators that work along axes: products, windows, reductions and moves."""

from __future__ import annotations

from ort_dml.operators.base import (
    AxisDirection,
    ConvolutionDirection,
    ConvolutionMode,
    CountedFloats,
    CountedTensors,
    CountedUInts,
    Floats,
    InterpolationMode,
    Ints,
    MatrixTransform,
    Operator,
    PaddingMode,
    QuantizationType,
    ReduceFunction,
    TypedScalar,
    UInts,
)
from ort_dml.operators.elementwise import Unary
from ort_dml.tensors import Tensor


class Gemm(Operator, code=54):
    a_tensor: Tensor
    b_tensor: Tensor
    c_tensor: Tensor | None
    output_tensor: Tensor
    trans_a: MatrixTransform = MatrixTransform.NONE
    trans_b: MatrixTransform = MatrixTransform.NONE
    alpha: float = 1.0
    beta: float = 1.0
    fused_activation: Unary | None = None


class MatrixMultiplyInteger(Operator, code=117):
    a_tensor: Tensor
    a_zero_point_tensor: Tensor | None
    b_tensor: Tensor
    b_zero_point_tensor: Tensor | None
    output_tensor: Tensor


class QuantizedLinearMatrixMultiply(Operator, code=118):
    a_tensor: Tensor
    a_scale_tensor: Tensor
    a_zero_point_tensor: Tensor | None
    b_tensor: Tensor
    b_scale_tensor: Tensor
    b_zero_point_tensor: Tensor | None
    output_scale_tensor: Tensor
    output_zero_point_tensor: Tensor | None
    output_tensor: Tensor


class Dequantize(Operator, code=174):
    """The scale and the zero point are smaller than the input by the size of a block."""

    input_tensor: Tensor
    quantization_type: QuantizationType
    quantization_tensors: CountedTensors
    output_tensor: Tensor


class Convolution(Operator, code=53):
    input_tensor: Tensor
    filter_tensor: Tensor
    bias_tensor: Tensor | None
    output_tensor: Tensor
    mode: ConvolutionMode
    direction: ConvolutionDirection
    strides: CountedUInts
    dilations: UInts
    start_padding: UInts
    end_padding: UInts
    output_padding: UInts
    group_count: int
    fused_activation: Unary | None = None


class ConvolutionInteger(Operator, code=119):
    input_tensor: Tensor
    input_zero_point_tensor: Tensor | None
    filter_tensor: Tensor
    filter_zero_point_tensor: Tensor | None
    output_tensor: Tensor
    strides: CountedUInts
    dilations: UInts
    start_padding: UInts
    end_padding: UInts
    group_count: int


class QuantizedLinearConvolution(Operator, code=120):
    input_tensor: Tensor
    input_scale_tensor: Tensor
    input_zero_point_tensor: Tensor | None
    filter_tensor: Tensor
    filter_scale_tensor: Tensor
    filter_zero_point_tensor: Tensor | None
    bias_tensor: Tensor | None
    output_scale_tensor: Tensor
    output_zero_point_tensor: Tensor | None
    output_tensor: Tensor
    strides: CountedUInts
    dilations: UInts
    start_padding: UInts
    end_padding: UInts
    group_count: int


class MaxPooling2(Operator, code=110):
    input_tensor: Tensor
    output_tensor: Tensor
    output_indices_tensor: Tensor | None
    strides: CountedUInts
    window_size: UInts
    start_padding: UInts
    end_padding: UInts
    dilations: UInts


class AveragePooling(Operator, code=56):
    input_tensor: Tensor
    output_tensor: Tensor
    strides: CountedUInts
    window_size: UInts
    start_padding: UInts
    end_padding: UInts
    include_padding: bool


class LpPooling1(Operator, code=165):
    input_tensor: Tensor
    output_tensor: Tensor
    strides: CountedUInts
    window_size: UInts
    start_padding: UInts
    end_padding: UInts
    dilations: UInts
    p: int


class AveragePooling1(Operator, code=166):
    input_tensor: Tensor
    output_tensor: Tensor
    strides: CountedUInts
    window_size: UInts
    start_padding: UInts
    end_padding: UInts
    dilations: UInts
    include_padding: bool


class QuantizedLinearAveragePooling(Operator, code=169):
    input_tensor: Tensor
    input_scale_tensor: Tensor
    input_zero_point_tensor: Tensor | None
    output_scale_tensor: Tensor
    output_zero_point_tensor: Tensor | None
    output_tensor: Tensor
    strides: CountedUInts
    window_size: UInts
    start_padding: UInts
    end_padding: UInts
    dilations: UInts
    include_padding: bool


class MaxUnpooling(Operator, code=92):
    input_tensor: Tensor
    indices_tensor: Tensor
    output_tensor: Tensor


class Reduce(Operator, code=55):
    function: ReduceFunction
    input_tensor: Tensor
    output_tensor: Tensor
    axes: CountedUInts


class AlongAxes(Operator):
    input_tensor: Tensor
    output_tensor: Tensor
    axes: CountedUInts


class Argmin(AlongAxes, code=137):
    axis_direction: AxisDirection


class Argmax(AlongAxes, code=138):
    axis_direction: AxisDirection


class TopK1(Operator, code=112):
    input_tensor: Tensor
    output_value_tensor: Tensor
    output_index_tensor: Tensor
    axis: int
    k: int
    axis_direction: AxisDirection


class ActivationSoftmax1(AlongAxes, code=158): ...


class ActivationLogSoftmax1(AlongAxes, code=159): ...


class CumulativeSummation(Operator, code=105):
    input_tensor: Tensor
    output_tensor: Tensor
    axis: int
    axis_direction: AxisDirection
    has_exclusive_sum: bool


class CumulativeProduct(Operator, code=145):
    input_tensor: Tensor
    output_tensor: Tensor
    axis: int
    axis_direction: AxisDirection
    has_exclusive_product: bool


class BatchNormalization(Operator, code=72):
    input_tensor: Tensor
    mean_tensor: Tensor
    variance_tensor: Tensor
    scale_tensor: Tensor
    bias_tensor: Tensor
    output_tensor: Tensor
    spatial: bool
    epsilon: float
    fused_activation: Unary | None = None


class MeanVarianceNormalization1(Operator, code=115):
    input_tensor: Tensor
    scale_tensor: Tensor
    bias_tensor: Tensor
    output_tensor: Tensor
    axes: CountedUInts
    normalize_variance: bool
    epsilon: float
    fused_activation: Unary | None = None


class MeanVarianceNormalization2(Operator, code=171):
    input_tensor: Tensor
    scale_tensor: Tensor | None
    bias_tensor: Tensor | None
    output_tensor: Tensor
    axes: CountedUInts
    use_mean: bool
    use_variance: bool
    epsilon: float
    fused_activation: Unary | None = None


class Join(Operator, code=63):
    input_tensors: CountedTensors
    output_tensor: Tensor
    axis: int


class Slice1(Operator, code=111):
    """With a negative stride, it starts at the window's far end."""

    input_tensor: Tensor
    output_tensor: Tensor
    input_window_offsets: CountedUInts
    input_window_sizes: UInts
    input_window_strides: Ints


class Padding1(Operator, code=155):
    input_tensor: Tensor
    output_tensor: Tensor
    padding_mode: PaddingMode
    padding_value: TypedScalar
    start_padding: CountedUInts
    end_padding: UInts


class Gather(Operator, code=67):
    """Builders flatten the indices, so that only their last axis counts."""

    input_tensor: Tensor
    indices_tensor: Tensor
    output_tensor: Tensor
    axis: int
    index_dimensions: int = 1


class GatherElements(Operator, code=107):
    input_tensor: Tensor
    indices_tensor: Tensor
    output_tensor: Tensor
    axis: int


class GatherNd1(Operator, code=140):
    """Builders give it data [batch, ..., inner] and indices [batch, rows, depth], right-aligned."""

    input_tensor: Tensor
    indices_tensor: Tensor
    output_tensor: Tensor
    input_dimension_count: int
    indices_dimension_count: int = 3
    batch_dimension_count: int = 1


class Scatter(Operator, code=94):
    input_tensor: Tensor
    indices_tensor: Tensor
    updates_tensor: Tensor
    output_tensor: Tensor
    axis: int


class ScatterNd(Operator, code=109):
    input_tensor: Tensor
    indices_tensor: Tensor
    updates_tensor: Tensor
    output_tensor: Tensor
    input_dimension_count: int
    indices_dimension_count: int


class Resample2(Operator, code=161):
    """An input position is `(output - output_pixel_offset) / scale - input_pixel_offset`."""

    input_tensor: Tensor
    output_tensor: Tensor
    interpolation_mode: InterpolationMode
    rounding_direction: AxisDirection
    scales: CountedFloats
    input_pixel_offsets: Floats
    output_pixel_offsets: Floats
