"""Small ONNX models, written in the `onnx` package's text syntax."""

import anyshape
import numpy as np
import onnx


def model(text, opset=21):
    """`text` is a graph, less its name, and any functions of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header} main {text}")


def load(folder, source, **options):
    source = model(source) if isinstance(source, str) else source
    (path := folder / "model.onnx").write_bytes(source.SerializeToString())
    return anyshape.load(path, **options)


def feed(source, sizes, seed=0):
    """Random inputs. Named dims come from `sizes`, and so do inputs that it names."""
    rng, found = np.random.default_rng(seed), {}
    for value in source.graph.input:
        spec = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(spec.elem_type)
        if value.name in sizes:
            found[value.name] = np.array(sizes[value.name], dtype)
            continue
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in spec.shape.dim]
        if dtype.kind == "f":
            found[value.name] = np.array(rng.standard_normal(shape), dtype)
        else:
            found[value.name] = np.array(
                rng.integers(0, 2 if dtype.kind == "b" else 7, shape), dtype
            )
    return found
