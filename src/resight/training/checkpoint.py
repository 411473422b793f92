"""The state of a run between two epochs, as one safetensors file.

Stored keys:

- `modules/encoder.NAME` and `modules/head.NAME`: parameters and buffers, by stored name.
- `modules/best.NAME`: the encoder's state after the epoch with the best validation score so far, if there is one.
- `OPTIMIZER_INDEX/PARAMETER_INDEX/NAME`: optimizer state.
- `notes`: UTF-8 JSON with the epoch records (`history`), the planned epoch count (`epochs`) and the scores of
  that best epoch (`best`).
"""

import json
from collections import defaultdict

import safetensors.torch
import torch
from torch import Tensor

from resight.models.state import export_state, import_state
from resight.training.model_selection import Candidate
from resight.training.trainer import Trainer

_METADATA_KEY = "notes"
_ENCODER_PREFIX = "modules/encoder."
_METHOD_PREFIX = "modules/head."
_BEST_PREFIX = "modules/best."
# Muon's state. The optimizers of torch are stored under torch's names.
_STORED_STATE_NAMES = {"momentum": "momentum", "step": "step", "preconditioner": "whitener"}
_STATE_NAMES = {stored_name: name for name, stored_name in _STORED_STATE_NAMES.items()}


def _get_modules_by_prefix(trainer: Trainer) -> dict[str, torch.nn.Module]:
    return {_ENCODER_PREFIX: trainer.runner.encoder, _METHOD_PREFIX: trainer.method}


def _select_by_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _load_optimizer_state(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    states: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        parameter_index, stored_name = key.split("/")
        parameter = parameters[int(parameter_index)]
        if tensor.shape == parameter.shape:
            # The fused kernels assume that a moment has the memory layout of its parameter.
            tensor = torch.empty_like(parameter).copy_(tensor)
        states[int(parameter_index)][_STATE_NAMES.get(stored_name, stored_name)] = tensor.detach()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": dict(states)})


def serialize_checkpoint(trainer: Trainer, best: Candidate | None) -> bytes:
    """Return the weights, optimizer state and history of `trainer`, and the `best` epoch, in safetensors format."""
    tensors = {_BEST_PREFIX + name: torch.from_numpy(array) for name, array in best.state.items()} if best else {}
    for prefix, module in _get_modules_by_prefix(trainer).items():
        tensors |= {prefix + name: torch.from_numpy(array) for name, array in export_state(module).items()}
    for optimizer_index, optimizer in enumerate(trainer.optimizers):
        for parameter_index, state in optimizer.state_dict()["state"].items():
            for name, tensor in state.items():
                tensors[f"{optimizer_index}/{parameter_index}/{_STORED_STATE_NAMES.get(name, name)}"] = tensor
    best_values = [best.epoch, best.margin, best.t_statistic] if best else None
    metadata = json.dumps({"history": trainer.history, "epochs": trainer.scheduler.epoch_count, "best": best_values})
    tensors[_METADATA_KEY] = torch.tensor(list(metadata.encode()), dtype=torch.uint8)
    return safetensors.torch.save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()})


def load_checkpoint(trainer: Trainer, checkpoint: bytes) -> Candidate | None:
    """Restore the output of `serialize_checkpoint` into `trainer`, and return its best epoch.

    The time already spent counts against the trainer's budget.
    """
    tensors = safetensors.torch.load(checkpoint)
    metadata = json.loads(tensors.pop(_METADATA_KEY).numpy().tobytes())
    trainer.history = metadata["history"]
    trainer.scheduler.epoch_count = metadata["epochs"]
    trainer.scheduler.start_time -= trainer.history[-1]["seconds"]
    for prefix, module in _get_modules_by_prefix(trainer).items():
        import_state(module, {name: tensor.numpy() for name, tensor in _select_by_prefix(tensors, prefix).items()})
    for optimizer_index, optimizer in enumerate(trainer.optimizers):
        _load_optimizer_state(optimizer, _select_by_prefix(tensors, f"{optimizer_index}/"))
    if not metadata.get("best"):
        return None
    best_state = {name: tensor.numpy() for name, tensor in _select_by_prefix(tensors, _BEST_PREFIX).items()}
    return Candidate(best_state, *metadata["best"])
