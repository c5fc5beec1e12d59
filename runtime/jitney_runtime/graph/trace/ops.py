"""The ops that need no rule of their own, by kind."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each output element comes from the matching elements of the operands, broadcast against each other.
BROADCASTING = _names("""
    Add And BiasGelu BitShift BitwiseAnd BitwiseOr BitwiseXor Clip Div Equal FastGelu Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow PRelu StringConcat Sub Sum Where Xor
""")

# Each output element comes from the matching element of the first operand.
UNARY = _names("""
    Abs Acos Acosh Asin Asinh Atan Atanh Binarizer BitwiseNot Cast CastLike CategoryMapper Ceil Celu Cos Cosh Elu Erf
    Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LabelEncoder LeakyRelu Log Mish Neg Not QuickGelu
    Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu
""")

SKIP_NORMS = _names("SkipLayerNormalization SkipSimplifiedLayerNormalization")
SAME_SHAPE = UNARY | SKIP_NORMS | _names("SimplifiedLayerNormalization RMSNormalization GroupNormalization")

REDUCTIONS = _names("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
""")

# These treat axis 0 as independent samples. Each is listed with the operands that have that axis.
BATCH_FIRST: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(
        _names("""
            AveragePool Col2Im Conv ConvInteger ConvTranspose DepthToSpace FusedConv GlobalAveragePool GlobalLpPool
            GlobalMaxPool GroupNormalization Imputer InstanceNormalization LinearClassifier LinearRegressor LpPool LRN
            Normalizer OneHotEncoder QLinearConv QLinearGlobalAveragePool Scaler SpaceToDepth STFT SVMClassifier
            SVMRegressor TfIdfVectorizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
        """),
        (0,),
    ),
    **dict.fromkeys(SKIP_NORMS, (0, 1)),
    "GridSample": (0, 1),
    "MaskedPool": (0, 1),
    "BatchedNms": (0, 1),
    "SparseMatMul": (0,),
    "ResizeNormalize": (1,),
    "EmbedLayerNormalization": (0, 1, 7, 8),
}

_RANDOM = "draws random numbers, which would depend on the batch"
_ONE_SCALE = "takes one scale from the whole batch"
_BY_VALUE = "gives a shape that depends on values"

# Ops that spoil batching wherever the rows are, and why.
VETOED: dict[str, str] = {
    **dict.fromkeys(_names("DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul"), _ONE_SCALE),
    **dict.fromkeys(_names("Compress NonMaxSuppression NonZero StringSplit Tokenizer Unique"), _BY_VALUE),
    **dict.fromkeys(_names("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"), "computes a loss over the batch"),
    **dict.fromkeys(_names("MaxRoiPool MaxUnpool RoiAlign"), "takes indices into the whole batch"),
    "EyeLike": "depends on each row's position",
}
RANDOM = dict.fromkeys(
    _names("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"), _RANDOM
)

# Operands that give a shape or a bound. The number of rows may appear in them without entering any value.
SHAPE_OPERANDS: dict[str, tuple[int, ...]] = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Range": (1,),
    "Reshape": (1,),
    "Resize": (3,),
    "Slice": (2,),
    "Tile": (1,),
}

# Ops that move their first operand's elements without changing them.
REARRANGING = _names("Cast Concat Expand Flatten Identity Reshape Squeeze Transpose Unsqueeze")
