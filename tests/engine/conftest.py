"""Two make-believe GPUs. Their tensors hold CPU numbers, report another device, and follow CUDA's rules.

The mark is on a tensor's storage and not on its class, so that it survives ``parameter.data = ...`` and every view.
"""

import types
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function

from robustgen.engine import turns

CPU = torch.device("cpu")
MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "__set__"}
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose", "nonzero", "unique"}
WAITS |= {"masked_select", "bincount", "linalg_eigh", "linalg_eigvalsh", "linalg_svd", "linalg_inv", "linalg_solve"}


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", CPU)


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return leaves(list(value.values())) if isinstance(value, dict) else [value]


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        made.place = torch.device(device)
        return made

    def __init__(self, device="cpu"):
        pass


class Accelerators(TorchFunctionMode):
    """While it is entered, tensors can be put on ``cuda:0``, ``cuda:1`` and ``mps``, which has no float64."""

    def __init__(self):
        super().__init__()
        self.current, self.bfloat16, self.trace, self.replays = 0, False, None, 0

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name == "__get__" and (attribute := function.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            place = place_of(args[0])
            return place if attribute == "device" else attribute == f"is_{place.type}"
        given = leaves([args, kwargs])
        tensors = [each for each in given if isinstance(each, Tensor)]
        if self.trace is not None:
            self.trace.append((name, [each.shape for each in tensors], [x for x in given if isinstance(x, float)]))
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        place = self._check(name, args, kwargs, tensors)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            place, kwargs["device"] = self._resolve(kwargs["device"]), CPU
            if name in ("tensor", "as_tensor") and place != CPU:
                self._wait(name)
            if name == "as_tensor":
                return self._move("to", function(*args, **kwargs), place)
        if (stream := kwargs.get("generator")) is not None and getattr(stream, "place", CPU).type != place.type:
            raise RuntimeError(f"{name} expected a {place.type} generator.")
        result = function(*args, **kwargs)
        old = [each.untyped_storage() for each in tensors] if place != CPU else []
        for each in leaves(result) if place != CPU else ():
            if isinstance(each, Tensor) and not any(each.untyped_storage() is storage for storage in old):
                self._mark(each, place)
        return result.copy() if name == "numpy" and place != CPU else result

    def _check(self, name, args, kwargs, tensors):
        """Refuse what CUDA would, and return the place of the result."""
        places = {place_of(each) for each in tensors if each.ndim or place_of(each) != CPU}  # CPU scalars may mix.
        indexed = name in ("__getitem__", "__setitem__")
        if indexed and place_of(args[0]) != CPU:
            indices = [each for each in leaves(args[1]) if isinstance(each, Tensor)]
            if any(each.dtype == torch.bool or place_of(each) == CPU for each in indices):
                self._wait("indexing by a mask or from the host")
            places = {place_of(args[0])} | {place_of(each) for each in indices} - {CPU}
            if name == "__setitem__" and indices and isinstance(args[2], Tensor) and args[2].ndim:
                places.add(place_of(args[2]))
        if name in MAY_MIX or (name == "__setitem__" and not any(isinstance(i, Tensor) for i in leaves(args[1]))):
            if len(places) > 1 and name in ("copy_", "__setitem__"):
                self._wait(name)
            return place_of(tensors[0])
        if len(places) > 1:
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found {places}.")
        place = places.pop() if places else CPU
        if place != CPU and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {place} device type tensor to numpy.")
        if place != CPU and (name in WAITS or name == "numpy"):
            self._wait(name)
        return place

    def _move(self, name, tensor, *args, **kwargs):
        place, others = CPU if name == "cpu" else place_of(tensor), []
        for each in [*args, kwargs.pop("device", None)]:
            if isinstance(each, Tensor):
                place, others = place_of(each), [each.dtype]
            elif isinstance(each, str | torch.device):
                place = self._resolve(each)
            elif isinstance(each, torch.dtype):
                others.append(each)
        place = self._resolve("cuda") if name == "cuda" else place
        if moved := place != place_of(tensor):
            self._wait("a copy between devices")
        result = tensor.to(CPU, *others, **kwargs | {"copy": moved or kwargs.get("copy", False)})
        return self._mark(result, place)

    def _mark(self, tensor, place):
        if place.type == "mps" and tensor.dtype == torch.float64:
            raise TypeError("MPS has no float64.")
        tensor.untyped_storage().place = place
        return tensor

    def _resolve(self, device):
        device = torch.device(device)
        if device.type == "cuda" and (device.index or 0) > 1:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return device if device.type == "cpu" or device.index is not None else torch.device(device.type, self.current)

    def _wait(self, what):
        if self.trace is not None:
            raise RuntimeError(f"{what} waits for the device, which is not permitted while a graph is captured.")

    @contextmanager
    def selected(self, device):
        before, self.current = self.current, self._resolve(device).index
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def capturing(self, graph, stream=None):
        if getattr(stream, "index", 0) != self.current:  # torch's own stream belongs to the first GPU that captured.
            raise RuntimeError("The graph would be captured on the stream of another GPU.")
        self.trace = graph.trace = []
        try:
            yield
        finally:
            self.trace = None

    def replay(self, graph, move):
        """A true replay runs no Python, so the move must make the very same calls with the same numbers again."""
        with self.capturing(again := types.SimpleNamespace(), torch.device("cuda", self.current)):
            move()
        self.replays += 1
        if changed := [pair for pair in zip(graph.trace, again.trace, strict=True) if pair[0] != pair[1]]:
            raise RuntimeError(f"A replay would repeat {changed[0][0]} where the move now wants {changed[0][1]}.")


@pytest.fixture
def gpus(monkeypatch):
    mode, capture, adamw, autocast = Accelerators(), turns.Turn._capture, turns.adamw, torch.autocast

    def captured(turn):
        graph = capture(turn)
        graph.replay = lambda: mode.replay(graph, turn._move)
        return graph

    for name, value in {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: mode.current,
        "device": mode.selected,
        "is_bf16_supported": lambda including_emulation: mode.bfloat16,
        "mem_get_info": lambda device: (2**33, 2**33),
        "default_generators": (torch.default_generator,) * 2,
        "get_rng_state": lambda device: torch.get_rng_state(),
        "set_rng_state": lambda state, device: torch.set_rng_state(state),
        "Stream": torch.device,
        "CUDAGraph": lambda: types.SimpleNamespace(register_generator_state=lambda generator: None),
        "graph": mode.capturing,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(torch, "autocast", lambda kind, *args, **kwargs: autocast("cpu", *args, **kwargs))
    monkeypatch.setattr(turns, "WARM_MOVES", 0)  # So that a few steps capture even a player who seldom moves.
    monkeypatch.setattr(turns.Turn, "_capture", captured)
    monkeypatch.setattr(turns, "_capture_stream", turns._capture_stream.__wrapped__)
    # One call, as on a GPU: inside, torch sorts the tensors by their true device.
    monkeypatch.setattr(turns, "adamw", lambda *args, **kwargs: handle_torch_function(adamw, (), *args, **kwargs))
    with mode:
        yield mode
