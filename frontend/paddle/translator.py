"""A script, not a module: has Paddle translate a `.pdmodel` to the JSON of Paddle 3.

    python translator.py MODEL.pdmodel PROGRAM.json NAMES.json

It runs in a process of its own, since Paddle aborts on some damaged files. `NAMES.json` lists the
stored weights, those that no op reads too.
"""

import json
import sys
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    import paddle  # pyright: ignore[reportMissingImports]

    source, target, listing = sys.argv[1:]
    core: Any = paddle.base.core  # pyright: ignore
    description = core.ProgramDesc(Path(source).read_bytes())
    blocks = map(description.block, range(description.num_blocks()))
    stored = {
        x.name()
        for block in blocks
        for x in block.all_vars()
        if x.persistable() and x.type() == core.VarDesc.VarType.DENSE_TENSOR
    }
    Path(listing).write_text(json.dumps(sorted(stored)))
    core.serialize_pir_program(core.pir.translate_to_pir(description), target)
