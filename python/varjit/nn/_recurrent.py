"""Recurrent layers and their cells, with PyTorch's parameters and order of gates."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from varjit import _core
from varjit._array.creation import zeros
from varjit._array.dtypes import result_type
from varjit._array.manipulation import split
from varjit._core import DType, Var
from varjit._text import brief, check_choice
from varjit._transforms.loops import scan
from varjit.nn._layers import dropout, linear
from varjit.nn._module import Module
from varjit.nn._support import floats, initial, positive, widened

State = tuple[Var, ...]  # h, and for an LSTM c

_NONLINEARITIES: dict[str, Callable[[Var], Var]] = {"tanh": _core.tanh, "relu": _core.relu}


class _Recurrent(Module):
    """A unit is one set of weights, whose names end in the same suffix."""

    _gates: ClassVar[int]
    proj_size = 0

    def _set_sizes(self, input_size: int, hidden_size: int, bias: bool) -> None:
        self.input_size = positive(type(self).__name__, "input_size", input_size)
        self.hidden_size = positive(type(self).__name__, "hidden_size", hidden_size)
        self.bias = bool(bias)

    def _widths(self) -> tuple[int, ...]:
        """Of each array of the state."""
        return (self.hidden_size,)

    def _next(self, from_x: Var, from_h: Var, state: State) -> State:
        """The next state, from the products of the input and of h with their weights."""
        raise NotImplementedError

    def _add_unit(self, suffix: str, inputs: int) -> None:
        rows = self._gates * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self._widths()[0]),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        for name, shape in shapes.items():
            setattr(self, name + suffix, initial(shape, self.hidden_size))

    def _product(self, name: str, x: Var) -> Var:
        y = widened(linear(x, getattr(self, f"weight_{name}")))
        return y + getattr(self, f"bias_{name}") if self.bias else y

    def _step(self, suffix: str, state: State, x: Var) -> tuple[State, Var]:
        # As the input has a product of its own, `scan` computes that for all the steps at once.
        from_x, from_h = self._product(f"ih{suffix}", x), self._product(f"hh{suffix}", state[0])
        new = self._next(from_x, from_h, tuple(map(widened, state)))
        h, *rest = (x.astype(state[0].dtype) for x in new)
        if self.proj_size:
            h = linear(h, getattr(self, f"weight_hr{suffix}"))
        return (h, *rest), h

    def _checked_input(self, x: Var, ranks: tuple[int, int], axes: str) -> Var:
        x = floats(type(self).__name__, x)
        if x.ndim not in ranks or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{type(self).__name__}: needs x ({axes} {self.input_size}), got {x.shape}"
            )
        return x

    def _first_state(self, given: Any, lead: tuple[int, ...], x: Var) -> State:
        """In the dtype that a step gives. `lead` are the axes before the features."""
        op, shapes = type(self).__name__, [(*lead, width) for width in self._widths()]
        weights = [w for name, w in vars(self).items() if name.startswith(("weight_", "bias_"))]
        dtype: DType = result_type(x, *weights)
        if given is None:
            return tuple(zeros(shape, dtype, device=x.device) for shape in shapes)
        if len(shapes) == 2 and not (isinstance(given, tuple | list) and len(given) == 2):
            raise TypeError(f"{op}: the state must be a pair (h, c), got {brief(given)}")
        state = [_core._operand(op, part, x) for part in (given if len(shapes) == 2 else [given])]
        for name, part, shape in zip("hc", state, shapes, strict=False):
            if part.shape != shape:
                raise ValueError(
                    f"{op}: for x {x.shape}, {name} must have shape {shape}, got {part.shape}"
                )
        return tuple(part.astype(result_type(dtype, *state)) for part in state)


class _Elman(_Recurrent):
    _gates = 1

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        check_choice(type(self).__name__, "nonlinearity", nonlinearity, _NONLINEARITIES)
        self.nonlinearity = nonlinearity

    def _next(self, from_x: Var, from_h: Var, state: State) -> State:
        return (_NONLINEARITIES[self.nonlinearity](from_x + from_h),)


class _Lstm(_Recurrent):
    _gates = 4

    def _widths(self) -> tuple[int, ...]:
        return self.proj_size or self.hidden_size, self.hidden_size

    def _next(self, from_x: Var, from_h: Var, state: State) -> State:
        i, f, g, o = split(from_x + from_h, 4, -1)
        c = _core.sigmoid(f) * state[1] + _core.sigmoid(i) * _core.tanh(g)
        return _core.sigmoid(o) * _core.tanh(c), c


class _Gru(_Recurrent):
    _gates = 3

    def _next(self, from_x: Var, from_h: Var, state: State) -> State:
        (xr, xz, xn), (hr, hz, hn) = split(from_x, 3, -1), split(from_h, 3, -1)
        z, n = _core.sigmoid(xz + hz), _core.tanh(xn + _core.sigmoid(xr + hr) * hn)
        return ((1 - z) * n + z * state[0],)


class _Cell(_Recurrent):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self._set_sizes(input_size, hidden_size, bias)
        self._add_unit("", self.input_size)

    def forward(self, x: Var, hx: Any = None) -> Any:
        x = self._checked_input(x, (1, 2), "[batch,]")
        state, h = self._step("", self._first_state(hx, x.shape[:-1], x), x)
        return h if len(state) == 1 else state


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        op = type(self).__name__
        self._set_sizes(input_size, hidden_size, bias)
        self.num_layers = positive(op, "num_layers", num_layers)
        if not 0 <= dropout <= 1:
            raise ValueError(f"{op}: dropout must be from 0 to 1, got {dropout}")
        self.batch_first, self.dropout = bool(batch_first), dropout
        self.bidirectional = bool(bidirectional)
        for layer in range(self.num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                self._add_unit(suffix, len(suffixes) * self._widths()[0] if layer else input_size)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, x: Var, hx: Any = None) -> tuple[Var, Any]:
        axes = "[batch,] time," if self.batch_first else "time, [batch,]"
        x = self._checked_input(x, (2, 3), axes)
        swaps = self.batch_first and x.ndim == 3
        y = x.swapaxes(0, 1) if swaps else x
        units = self.num_layers * (1 + self.bidirectional)
        first = self._first_state(hx, (units, *y.shape[1:-1]), x)
        last: list[State] = []
        for layer in range(self.num_layers):
            y = dropout(y, self.dropout, self.training) if layer else y
            outputs = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                start = tuple(part[len(last)] for part in first)
                state, hs = scan(partial(self._step, suffix), start, y, reverse=direction == 1)
                last.append(state)
                outputs.append(hs)
            y = _core.concat(outputs, -1) if self.bidirectional else outputs[0]
        stacks = tuple(_core.stack(parts) for parts in zip(*last, strict=True))
        return y.swapaxes(0, 1) if swaps else y, stacks[0] if len(stacks) == 1 else stacks


class RNNCell(_Elman, _Cell):
    """One step of `RNN`: `cell(x, h)` gives the next h, for x ([batch,] input_size)."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh"
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, bias)


class LSTMCell(_Lstm, _Cell):
    """One step of `LSTM`: `cell(x, (h, c))` gives the next (h, c), for x ([batch,] input_size)."""


class GRUCell(_Gru, _Cell):
    """One step of `GRU`: `cell(x, h)` gives the next h, for x ([batch,] input_size)."""


class RNN(_Elman, _Layers):
    """Layers of h = tanh(linear(x) + linear(h)), or with "relu", along x (time, [batch,] inputs).

    `rnn(x, h)` gives the last layer's h at each step, and each layer's last. `h` is zeros if not
    given, and has shape (layers * directions, [batch,] hidden_size) even with `batch_first`.
    `dropout` acts between the layers.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        )


class LSTM(_Lstm, _Layers):
    """Long short-term memory. It is called as `RNN` is, with a pair (h, c) for the state.

    The weights' rows are those of the input, forget, cell and output gates. With `proj_size`, one
    more product takes each h down to that size.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
    ) -> None:
        self.proj_size = _core._integer("LSTM", "proj_size", proj_size)
        if not 0 <= self.proj_size < positive("LSTM", "hidden_size", hidden_size):
            raise ValueError(
                f"LSTM: proj_size must be from 0 to {hidden_size - 1}, got {proj_size}"
            )
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        )


class GRU(_Gru, _Layers):
    """Gated recurrent units. It is called as `RNN` is.

    The weights' rows are those of the reset gate, the update gate and the new value.
    """
