"""What one would write without xlaflags: parse, compile and run a module of plain arrays."""

import sys
from pathlib import Path

import jax
import numpy as np
from jaxlib import _hlo, _jax, xla_client

proto = _hlo.hlo_module_from_text(Path(sys.argv[1]).read_text()).as_serialized_hlo_module_proto()
device = jax.devices()[0]
executable = device.client.compile_and_load(
    _jax.mlir.hlo_to_stablehlo(proto), xla_client.DeviceList((device,)), xla_client.CompileOptions()
)
shapes = xla_client.XlaComputation(proto).program_shape().parameter_shapes()
random = np.random.default_rng(0)
arguments = [jax.device_put(random.random(s.dimensions()).astype(s.numpy_dtype())) for s in shapes]
jax.block_until_ready(executable.execute(arguments))
