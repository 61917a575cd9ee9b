"""The C interface of an exported model: a client of `runtime/abi/`, written in its language."""
