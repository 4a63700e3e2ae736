"""Building an ONNX graph one operation at a time."""

from typing import Any

import numpy as np

try:
    import onnx
    from onnx import helper, numpy_helper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Exporting needs the onnx package: pip install 'robustgen[onnx]'.") from error

OPSETS = {"": 20, "ai.onnx.ml": 4}


class Graph:
    """Values are known by name. Wherever one is expected, an array or a number stands for a constant."""

    def __init__(self) -> None:
        self.proto = helper.make_graph([], "robustgen", [], [])
        self._names: set[str] = set()

    def input(self, name: str, dtype: type, shape: list[int], doc: str) -> str:
        """Declare an input whose rows have `shape`."""
        self.proto.input.append(
            helper.make_tensor_value_info(name := self._own(name), _type(dtype), ["n", *shape], doc)
        )
        return name

    def output(self, name: str, value: str, dtype: Any, shape: list[int]) -> None:
        """Declare `value` an output whose rows have `shape`."""
        self.proto.node.append(helper.make_node("Identity", [value], [name := self._own(name)]))
        self.proto.output.append(helper.make_tensor_value_info(name, _type(dtype), ["n", *shape]))

    def op(self, kind: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """Apply an ONNX operator."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self._own(f"/{kind}{len(self._names)}")
        self.proto.node.append(helper.make_node(kind, names, [name], domain=domain, **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = self._own(f"/constant{len(self._names)}")
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def cast(self, value: str, dtype: type) -> str:
        return self.op("Cast", value, to=_type(dtype))

    def look_up(self, value: str, keys: np.ndarray, codes: np.ndarray, default: int) -> str:
        """The code that goes with each value among `keys`, or else `default`."""
        tensors = {"keys_tensor": keys, "values_tensor": codes, "default_tensor": np.array([default])}
        attributes = {name: numpy_helper.from_array(each) for name, each in tensors.items()}
        return self.op("LabelEncoder", value, domain="ai.onnx.ml", **attributes)

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        """The checked model, in the oldest version of the format that has these operators."""
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model_gen_version(self.proto, opset_imports=opsets, producer_name="robustgen")
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model

    def _own(self, name: str) -> str:
        while not name or name in self._names:  # A user's column may be called anything.
            name += "_"
        self._names.add(name)
        return name


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
