"""Random ONNX graphs. The generator fuses formulas and shares memory across operators, which no node test sees."""

import math

import numpy as np
import onnx

from leapp_build.backends.onnx.sessions import open_session
from tests.codegen.compiling import Case

SIZES = (1, 1, 2, 3, 4, 5, 7, 16, 18, 33)


def value_info(name, array):
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def model_of(nodes, inputs, outputs, weights=None):
    """`inputs` and `weights` are arrays by name."""
    stored = [onnx.numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    given, wanted = [value_info(*each) for each in inputs.items()], [onnx.ValueInfoProto(name=n) for n in outputs]
    graph = onnx.helper.make_graph(nodes, "graph", given, wanted, stored)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9)


def typed(model, inputs, outputs):
    for at, (each, array) in enumerate(zip(model.graph.output, outputs, strict=True)):
        model.graph.output[at].CopyFrom(value_info(each.name, array))
    return Case(model, inputs, outputs)


class RandomGraph:
    """Each public method adds a few operators to a float32 value, and gives the name of their result."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self._nodes, self._inputs, self._weights, self._shapes, self._count = [], {}, {}, {}, 0

    def _pick(self, *choices):
        return choices[self._random.integers(len(choices))]

    def _name(self):
        self._count += 1
        return f"v{self._count}"

    def _given(self, array, holder=None):
        name = self._name()
        (self._pick(self._inputs, self._weights) if holder is None else holder)[name] = np.asarray(array)
        return name

    def _fixed(self, *numbers):
        return self._given(np.array(numbers, "int64"), self._weights)

    def _other(self, shape, scale=1.0):
        """An earlier value of this shape, or a new one."""
        earlier = [name for name, each in self._shapes.items() if each == tuple(shape)]
        if earlier and self._pick(True, True, False):
            return self._pick(*earlier)
        return self._given((scale * self._random.standard_normal(shape)).astype("float32"))

    def _op(self, operator, *inputs, shape=None, **attributes):
        self._nodes.append(onnx.helper.make_node(operator, inputs, [name := self._name()], **attributes))
        if shape is not None:
            self._shapes[name] = tuple(map(int, shape))
        return name

    def _axis(self, shape):
        return int(self._random.integers(len(shape)))

    def unary(self, x, shape):
        return self._op(self._pick("Tanh", "Sigmoid", "Relu", "Neg", "Elu", "Erf", "Identity"), x, shape=shape)

    def binary(self, x, shape):
        other = self._other([self._pick(size, size, 1) for size in shape][self._pick(0, 0, 1) :])
        return self._op(self._pick("Add", "Sub", "Mul", "Max"), *self._pick((x, other), (other, x)), shape=shape)

    def where(self, x, shape):
        return self._op("Where", self._given(self._random.random(shape[-1:]) < 0.5), x, self._other(shape), shape=shape)

    def widened(self, x, shape):
        wide = self._op("Cast", x, to=onnx.TensorProto.DOUBLE)
        return self._op("Cast", self._op("Add", self._op("Sin", wide), wide), to=onnx.TensorProto.FLOAT, shape=shape)

    def transpose(self, x, shape):
        order = self._random.permutation(len(shape)).tolist()
        return self._op("Transpose", x, perm=order, shape=[shape[at] for at in order])

    def reshape(self, x, shape):
        left, new = math.prod(shape), []
        for _ in range(self._random.integers(4)):
            new.append(self._pick(*(size for size in range(1, left + 1) if left % size == 0)))
            left //= new[-1]
        return self._op("Reshape", x, self._fixed(*new, -1), shape=[*new, left])

    def slice(self, x, shape):
        axis, step = self._axis(shape), self._pick(1, 1, 2, -1, -3)
        start, end = self._axis(range(shape[axis])), 10**6 * step
        new = [len(range(size)[start:end:step]) if at == axis else size for at, size in enumerate(shape)]
        return self._op("Slice", x, *map(self._fixed, (start, end, axis, step)), shape=new)

    def expand(self, x, shape):
        new = [self._pick(1, 3) if size == 1 else size for size in shape]
        return self._op("Expand", x, self._fixed(*new), shape=new)

    def concatenate(self, x, shape):
        axis = self._axis(shape)
        new = [size * (1 + (at == axis)) for at, size in enumerate(shape)]
        return self._op("Concat", x, self._other(shape), axis=axis, shape=new)

    def pad(self, x, shape):
        pads = self._random.integers(0, 2, (2, len(shape)))
        return self._op(
            "Pad", x, self._fixed(*pads.flat), mode=self._pick("constant", "edge"), shape=pads.sum(0) + shape
        )

    def reduce(self, x, shape):
        axes = {self._axis(shape), self._axis(shape)}
        new = [1 if at in axes else size for at, size in enumerate(shape)]
        return self._op(self._pick("ReduceMean", "ReduceMax", "ReduceL2"), x, self._fixed(*axes), shape=new)

    def normalize(self, x, shape):
        if self._pick(True, False):
            return self._op("Softmax", x, axis=self._axis(shape), shape=shape)
        return self._op("LayerNormalization", x, self._other(shape[-1:]), epsilon=0.1, shape=shape)

    def accumulate(self, x, shape):
        axis = self._given(np.int64(self._axis(shape)), self._weights)
        return self._op("CumSum", x, axis, reverse=self._pick(0, 1), exclusive=self._pick(0, 1), shape=shape)

    def gather(self, x, shape):
        axis, count = self._axis(shape), self._pick(1, 2, 3)
        indices = self._given(self._random.integers(-shape[axis], shape[axis], count))
        return self._op("Gather", x, indices, axis=axis, shape=[*shape[:axis], count, *shape[axis + 1 :]])

    def scatter(self, x, shape):
        indices, updates = self._given(self._random.integers(shape[0], size=(1, 1))), self._other([1, *shape[1:]])
        return self._op("ScatterND", x, indices, updates, reduction=self._pick("none", "add"), shape=shape)

    def product(self, x, shape):
        columns, batch = self._pick(*SIZES, 70, 150), self._pick((), shape[:-2])
        weights = self._other([*batch, shape[-1], columns], shape[-1] ** -0.5)
        result = self._op("MatMul", x, weights, shape=(new := [*shape[:-1], columns]))
        return self._op("Add", result, self._other([columns]), shape=new) if self._pick(True, False) else result

    def window(self, x, shape):
        if len(shape) < 3:
            return self.reshape(x, shape)
        kernel, stride, rank = self._pick(1, 2, 3), self._pick(1, 2), len(shape) - 2
        sizes = [(size + 2 * (kernel // 2) - kernel) // stride + 1 for size in shape[2:]]
        options = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": [kernel // 2] * 2 * rank}
        if (operator := self._pick("Conv", "Conv", "MaxPool", "AveragePool")) != "Conv":
            return self._op(operator, x, **options, shape=[*shape[:2], *sizes])
        group = self._pick(1, 1, shape[1])
        channels = group * self._pick(1, 2, 9)
        weights = self._other([channels, shape[1] // group, *[kernel] * rank], 0.2), self._other([channels])
        return self._op("Conv", x, *weights, group=group, **options, shape=[shape[0], channels, *sizes])

    def recur(self, x, shape):
        if len(shape) != 3:
            return self.reshape(x, shape)
        (operator, gates), units, ways = self._pick(("LSTM", 4), ("GRU", 3)), self._pick(3, 16), self._pick(1, 2)
        sizes = ([gates * units, shape[2]], [gates * units, units], [2 * gates * units])
        given = [*(self._other([ways, *each], 0.2) for each in sizes), "", self._other([ways, shape[1], units])]
        options = {"hidden_size": units, "direction": "bidirectional" if ways == 2 else "forward"}
        return self._op(operator, x, *given, **options, shape=[shape[0], ways, shape[1], units])

    def branch(self, x, shape):
        outer, known, sides = self._nodes, dict(self._shapes), {}
        for side in ("then_branch", "else_branch"):
            self._nodes, result = [], x
            for _ in range(self._pick(1, 2)):
                result = self._pick(self.unary, self.binary, self.scatter, self.normalize, self.branch)(result, shape)
            sides[side] = onnx.helper.make_graph(self._nodes, side, [], [onnx.ValueInfoProto(name=result)])
            self._shapes = dict(known)
        self._nodes = outer
        flags = self._op("Not", self._given(self._random.random(3) < 0.5, self._inputs))
        return self._op("If", self._op("Gather", flags, self._given(np.int64(1))), **sides, shape=shape)

    def _case(self, length):
        shape = [self._pick(*SIZES[: 10 if at < 2 else 6]) for at in range(self._pick(1, 2, 3, 4))]
        x = self._given(self._random.standard_normal(shape).astype("float32"), self._inputs)
        self._shapes[x] = tuple(shape)
        methods = [getattr(self, name) for name in vars(RandomGraph) if not name.startswith("_")]
        results = []
        for _ in range(length):
            small = [name for name, each in self._shapes.items() if math.prod(each) < 3000] or [x]
            x = self._pick(small[-1], small[-1], self._pick(*small))
            results.append(self._pick(*methods)(x, self._shapes[x]))
        outputs = list(dict.fromkeys([results[-1], self._pick(*results), self._pick(*results)]))
        model = model_of(self._nodes, self._inputs, outputs, self._weights)
        return typed(model, list(self._inputs.values()), open_session(model).run(None, self._inputs))


def random_case(seed, length=10):
    return RandomGraph(seed)._case(length)
