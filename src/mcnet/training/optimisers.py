"""The optimisers. Each leaves the weights alone, without a wait for the device, if its `found_inf` is set."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mcnet.methods import Optimiser
from mcnet.networks.vnet import Head
from mcnet.runtime.replay import Replay

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ROUNDS = 5
_HIDDEN_RATE = 2.0
"""Muon's rate as a multiple of AdamW's."""


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of a batch of matrices, with its singular values brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


def _as_matrix(kernel: Tensor) -> Tensor:
    """Without a copy, for a kernel stored channels last."""
    return kernel.movedim(1, -1).flatten(1)


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al., 2024) for the `hidden` kernels, and AdamW for the other parameters."""

    found_inf: Tensor

    def __init__(self, hidden: Sequence[Tensor], others: Sequence[Tensor], settings: Optimiser) -> None:
        betas = (settings.momentum, settings.second_momentum)
        super().__init__(others, settings.learning_rate, betas, weight_decay=settings.weight_decay, fused=True)
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for kernel in hidden:
            by_shape.setdefault(kernel.shape, []).append(kernel)
        self._settings, self._groups, device = settings, list(by_shape.values()), hidden[0].device
        self._momenta = [torch.zeros(len(group), *_as_matrix(group[0]).shape, device=device) for group in self._groups]
        self._move = Replay(self._move_hidden, device) if device.type == "cuda" else self._move_hidden

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        super().step()
        gradients = [
            [torch.zeros_like(kernel) if kernel.grad is None else kernel.grad for kernel in group]
            for group in self._groups
        ]
        self._move(gradients, self.found_inf, (1 - self.found_inf) * (_HIDDEN_RATE * self.param_groups[0]["lr"]))

    def _move_hidden(self, gradients: list[list[Tensor]], skipped: Tensor, rate: Tensor) -> None:
        momentum, shrinking = self._settings.momentum, 1 - rate * self._settings.weight_decay
        for kernels, own, running in zip(self._groups, gradients, self._momenta, strict=True):
            latest = torch.where(skipped > 0, running, torch.stack(list(map(_as_matrix, own))))
            running.lerp_(latest, 1 - momentum)
            _, rows, columns = running.shape
            steps = orthogonalised(latest.lerp(running, momentum)) * (rate * max(1, rows / columns) ** 0.5)
            views = [kernel.movedim(1, -1) for kernel in kernels]
            torch._foreach_mul_(views, shrinking)
            torch._foreach_sub_(views, list(steps.reshape(-1, *views[0].shape)))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"momenta": self._momenta}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for running, saved in zip(self._momenta, state_dict["momenta"], strict=True):
            running.copy_(saved)


def make_optimiser(settings: Optimiser, networks: Sequence[nn.Module]) -> torch.optim.Optimizer:
    """One for all the parameters of `networks`."""
    rate, decay = settings.learning_rate, settings.weight_decay
    parameters = [parameter for network in networks for parameter in network.parameters()]
    hidden: list[Tensor] = [
        layer.weight
        for network in networks
        for layer in network.modules()
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d) and not isinstance(layer, Head)
    ]
    others = [parameter for parameter in parameters if not any(parameter is kernel for kernel in hidden)]
    if settings.kind == "muon" and hidden and others:
        return Muon(hidden, others, settings)
    if settings.kind != "sgd":
        betas = (settings.momentum, settings.second_momentum)
        return torch.optim.AdamW(parameters, rate, betas, weight_decay=decay, fused=True)
    optimiser = torch.optim.SGD(parameters, rate, settings.momentum, weight_decay=decay, fused=True)
    # The fused kernel leaves its momentum uninitialised if the first step is skipped.
    for parameter in parameters if settings.momentum else ():
        optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimiser
