"""Recurrent layers and their cells."""

from __future__ import annotations

from typing import Any

from varjit import nn
from varjit.jittor._var import Var
from varjit.jittor.nn._bridge import Layer, call


class RNNCell(Layer):
    """varjit.nn.RNNCell."""

    _kind = nn.RNNCell


class LSTMCell(Layer):
    """varjit.nn.LSTMCell."""

    _kind = nn.LSTMCell


class GRUCell(Layer):
    """varjit.nn.GRUCell."""

    _kind = nn.GRUCell


class RNNBase(Layer):
    """As in Jittor, `batch_first` describes only the input: the output has time first."""

    batch_first: bool

    def execute(self, input: Var, hx: Any = None) -> Any:
        output, state = call(self, input, hx)
        return output.transpose(0, 1) if self.batch_first and output.ndim == 3 else output, state


class RNN(RNNBase):
    """varjit.nn.RNN, whose output has time first."""

    _kind = nn.RNN


class LSTM(RNNBase):
    """varjit.nn.LSTM, whose output has time first."""

    _kind = nn.LSTM


class GRU(RNNBase):
    """varjit.nn.GRU, whose output has time first."""

    _kind = nn.GRU
