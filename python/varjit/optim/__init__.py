"""Optimisers. `step(loss)` takes the gradient, updates the parameters and launches it all."""

from varjit.optim import lr_scheduler
from varjit.optim._combined import Combined
from varjit.optim._muon import Muon
from varjit.optim._optimizer import Optimizer
from varjit.optim._rules import SGD, Adam, AdamW, RMSprop
from varjit.optim._settings import Hyperparameter

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Combined",
    "Hyperparameter",
    "Muon",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]
